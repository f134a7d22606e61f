//! Splits a text file into morsels of complete rows.
//!
//! Morsels are claimed by offset and read in parallel. Each waits for the [`Carry`] of its predecessor (a partial row,
//! a line number and the quote state), sends its own carry, and only then parses. To shorten the wait, a morsel finds
//! its boundaries in advance, speculating that its first line ends outside quotes. Once that has been wrong, a morsel
//! that must wait also scans for the other case.

use std::cell::RefCell;
use std::io::Read;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use encoding_rs::Encoding;
use memchr::{memchr, memchr_iter, memmem, memrchr};

use super::boundaries::Boundaries;
use super::decode::transcode_into;
use super::head::{Head, TextEncoding};
use super::records::{RECORD_LIMIT, RECORD_TOO_LONG_MESSAGE, RecordScanner};
use super::row_range::{BlockCallback, RowRange, RowRangeParser};
use super::splits::find_split_boundary;
use super::splitter::FieldSplitter;
use crate::block::{Block, Cell};
use crate::buffer::Buffer;
use crate::error::IoContext;
use crate::format::{Morsel, MorselReader, ROW_LIMIT, ReadProjection, Split};
use crate::storage::{Content, ReadAt, stream_range};
use crate::{Error, Result};

/// Bytes reserved before a morsel's data for the partial row carried over from its predecessor.
const HEADROOM: usize = 2048;

/// The maximum size of a row with quoted line terminators. It bounds the memory that an unmatched quote can consume.
const QUOTED_ROW_LIMIT: usize = 24 << 20;
pub const ROW_TOO_LONG_MESSAGE: &str = "the row is longer than 64 MiB, which is the limit";

thread_local! {
    /// The boundaries of a morsel's rows, and those of its first row alone.
    static BOUNDARY_SCRATCH: RefCell<[Boundaries; 2]> = RefCell::default();
}

/// The configuration shared by all morsels of one file.
struct ScanConfig {
    path: String,
    splitter: FieldSplitter,
    parser: Arc<dyn RowRangeParser>,
    encoding: TextEncoding,
    source_encoding: Option<&'static Encoding>,
    include_offset: bool,
    soft_breaks: &'static [&'static str],
    has_speculation_failed: AtomicBool,
}

/// The beginning of a row that ends in a later morsel.
#[derive(Default)]
struct Carry {
    bytes: Buffer,
    /// The offset of the last line in `bytes`. `in_quotes` is the quote state at that offset.
    line_start: usize,
    in_quotes: bool,
    /// The line number of the first byte. `offset` is the file offset of that byte.
    line: u64,
    offset: u64,
}

impl Carry {
    /// Returns true if the last line, which may be incomplete, starts a record and is not the first line.
    fn ends_with_record_start(&self, scanner: &mut RecordScanner) -> bool {
        let line_end = self.bytes.len() - usize::from(self.bytes.ends_with(b"\n"));
        self.line_start > 0 && scanner.is_record_start(&self.bytes, self.line_start..line_end)
    }

    /// Returns the first line number of a record that is known to exceed [`RECORD_LIMIT`].
    fn find_oversized_record(&self, scanner: &mut RecordScanner) -> Option<u64> {
        if self.line_start > RECORD_LIMIT {
            return Some(self.line);
        }
        (self.bytes.len() - self.line_start > RECORD_LIMIT).then(|| match self.ends_with_record_start(scanner) {
            true => self.line + memchr_iter(b'\n', &self.bytes).count() as u64,
            false => self.line,
        })
    }
}

enum ByteSource {
    File(Arc<dyn ReadAt>, Range<u64>),
    Stream(Box<dyn Read + Send>),
    Done,
}

pub struct TextMorselReader {
    config: Arc<ScanConfig>,
    source: ByteSource,
    carry: Receiver<Carry>,
    morsel_size: usize,
    first_line: u64,
}

impl TextMorselReader {
    pub fn new(
        head: Head,
        skipped_lines: u64,
        splitter: FieldSplitter,
        parser: Arc<dyn RowRangeParser>,
        projection: &ReadProjection,
        split: Option<Split>,
        morsel_size: usize,
    ) -> Result<TextMorselReader> {
        let (mut start, mut line, mut end) = (head.find_line_start(skipped_lines), skipped_lines + 1, u64::MAX);
        // Split boundaries are searched for within `ROW_LIMIT` bytes, so a split cannot allow longer lines.
        let soft_breaks = if split.is_none() { head.soft_breaks } else { &[] };
        if let Some(split) = split {
            let (first_row_offset, line_count) =
                find_split_boundary(&head, &splitter, split.bytes.start, split.in_quotes)?;
            (start, line) = (start, line).max((first_row_offset, split.lines_before + line_count + 1));
            end = find_split_boundary(&head, &splitter, split.bytes.end, split.ends_in_quotes)?.0.max(start);
        }
        let Head { path, content, encoding, source_encoding: undecoded, .. } = head;
        let source = match content {
            Content::Seekable(file) if !file.is_remote() => ByteSource::File(file.clone(), start..end.min(file.size())),
            Content::Seekable(file) => ByteSource::Stream(stream_range(file, start..end)),
            Content::Stream(mut input) => {
                std::io::copy(&mut input.by_ref().take(start), &mut std::io::sink()).at(&path)?;
                ByteSource::Stream(input)
            }
        };
        let (sender, carry) = sync_channel(1);
        let _ = sender.send(Carry { line, offset: start, ..Carry::default() });
        let config = Arc::new(ScanConfig {
            path,
            splitter,
            parser,
            encoding,
            source_encoding: undecoded,
            include_offset: projection.include_offset,
            soft_breaks,
            has_speculation_failed: AtomicBool::new(false),
        });
        Ok(TextMorselReader { config, source, carry, morsel_size, first_line: line })
    }
}

impl MorselReader for TextMorselReader {
    fn next_morsel(&mut self, block: &mut Block) -> Result<Option<Box<dyn Morsel>>> {
        block.text.clear();
        block.text.reserve_spare(HEADROOM);
        block.text.advance(HEADROOM);
        let (pending_read, size, is_last) = match &mut self.source {
            ByteSource::Done => return Ok(None),
            ByteSource::File(file, remaining) => {
                let (offset, size) = (remaining.start, (remaining.end - remaining.start).min(self.morsel_size as u64));
                remaining.start += size;
                (Some((file.clone(), offset)), size as usize, remaining.is_empty())
            }
            ByteSource::Stream(input) => {
                let (buffer, mut size) = (&mut block.text.reserve_spare(self.morsel_size)[..self.morsel_size], 0);
                while size < buffer.len()
                    && let count @ 1.. = input.read(&mut buffer[size..]).at(&self.config.path)?
                {
                    size += count;
                }
                (None, size, size < self.morsel_size)
            }
        };
        if is_last {
            self.source = ByteSource::Done;
        }
        let (carry_sender, next_receiver) = sync_channel(1);
        let carry_receiver = std::mem::replace(&mut self.carry, next_receiver);
        Ok(Some(Box::new(TextMorsel {
            config: self.config.clone(),
            pending_read,
            size,
            is_last,
            carry_receiver,
            carry_sender,
        })))
    }

    fn finish_lines(&mut self) -> Option<Range<u64>> {
        // The last morsel counts the line terminator that it appends.
        self.carry.recv().ok().map(|carry| self.first_line..carry.line - 1)
    }
}

struct TextMorsel {
    config: Arc<ScanConfig>,
    pending_read: Option<(Arc<dyn ReadAt>, u64)>,
    size: usize,
    is_last: bool,
    carry_receiver: Receiver<Carry>,
    carry_sender: SyncSender<Carry>,
}

impl Morsel for TextMorsel {
    fn size(&self) -> u64 {
        self.size as u64
    }

    fn read(self: Box<Self>, block: &mut Block, on_block: BlockCallback) -> Result<()> {
        if let Some((file, offset)) = &self.pending_read {
            file.read_at(*offset, &mut block.text.reserve_spare(self.size)[..self.size])?;
        }
        block.text.advance(self.size);
        if self.is_last {
            block.text.push(b'\n');
        }
        let [mut boundaries, mut first_row] = BOUNDARY_SCRATCH.take();
        let (rows, error) = self.extract_rows(&mut block.text, &mut boundaries)?;
        if let Some(rows) = rows {
            self.config.parse(block, rows, [&mut boundaries, &mut first_row], on_block)?;
        }
        BOUNDARY_SCRATCH.set([boundaries, first_row]);
        error.map_or(Ok(()), Err)
    }
}

/// The complete rows of a morsel, before they are decoded.
struct ExtractedRows {
    row_range: RowRange,
    file_offset: u64,
    /// The offset from which the boundaries were found in advance, if the speculation was correct.
    scanned_start: Option<usize>,
}

impl TextMorsel {
    /// Prepends the incoming carry to `text`, and sends the bytes after the last complete row to the next morsel.
    /// Returns the complete rows, if any, and any error that occurs after them.
    fn extract_rows(
        &self,
        text: &mut Buffer,
        boundaries: &mut Boundaries,
    ) -> Result<(Option<ExtractedRows>, Option<Error>)> {
        let splitter = &self.config.splitter;
        let has_soft_break = self.config.insert_soft_break(&mut text[HEADROOM..]);
        let to_line_end = |found: Option<usize>| found.map(|index| HEADROOM + index + 1);
        let body = to_line_end(memchr(b'\n', &text[HEADROOM..])).zip(to_line_end(memrchr(b'\n', &text[HEADROOM..])));
        let (speculative_state, mut line_count, mut scanned_start) = match body {
            None => (None, 0, None),
            Some((start, end)) if self.config.source_encoding.is_some() => {
                let line_count = memchr_iter(b'\n', &text[HEADROOM..]).count() as u64;
                (Some(splitter.find_end_state(text.padded(), start..end, false)), line_count, None)
            }
            Some((start, end)) => {
                let end_state = splitter.find_boundaries(text.padded(), start..end, boundaries);
                (Some(end_state), 1 + boundaries.line_count, Some(start))
            }
        };

        let mut record_scanner =
            splitter.record_start.as_ref().map(|rule| rule.create_scanner(self.config.source_encoding));
        let last_record_end = record_scanner.as_mut().zip(body).and_then(|(scanner, (start, end))| {
            if self.is_last { Some(end) } else { scanner.find_last_start(text, start..end) }
        });
        let scan_in_quotes = |(start, end)| splitter.find_end_state(text.padded(), start..end, true);
        let ready_carry = self.carry_receiver.try_recv();
        let should_scan_in_quotes = ready_carry.is_err() && self.config.has_speculation_failed.load(Relaxed);
        let state_in_quotes = body.filter(|_| should_scan_in_quotes).map(scan_in_quotes);
        let mut carry = ready_carry
            .or_else(|_| self.carry_receiver.recv())
            .map_err(|_| Error::Io("reading an earlier part of the file failed".into()))?;
        let (carry_len, mut consumed_end, mut rows) = (carry.bytes.len(), HEADROOM, None);
        // The number of carried bytes that belong to the complete rows.
        let mut prefix_len = 0;
        if let Some(((start, end), speculative_state)) = body.zip(speculative_state) {
            carry.bytes.append(&text[HEADROOM..start]);
            let first_line = carry.line_start..carry.bytes.len();
            let in_quotes = splitter.find_end_state(carry.bytes.padded(), first_line, carry.in_quotes).in_quotes;
            let end_state = if in_quotes {
                self.config.has_speculation_failed.store(true, Relaxed);
                state_in_quotes.unwrap_or_else(|| scan_in_quotes((start, end)))
            } else {
                speculative_state
            };
            scanned_start = scanned_start.filter(|_| !in_quotes && carry_len < HEADROOM);
            rows = match record_scanner {
                Some(_) => last_record_end,
                None => end_state.last_row_end.or((!in_quotes).then_some(start)),
            };
            if rows.is_some() {
                prefix_len = carry_len;
            } else if record_scanner.as_mut().is_some_and(|scanner| carry.ends_with_record_start(scanner)) {
                (rows, prefix_len, scanned_start) = (Some(HEADROOM), carry.line_start, None);
            }
            carry.bytes.truncate(carry_len);
            consumed_end = rows.unwrap_or(HEADROOM);
            (carry.line_start, carry.in_quotes) = (carry_len - prefix_len + end - consumed_end, end_state.in_quotes);
        }
        let rows = rows.map(|end| {
            let mut prefix = std::mem::take(&mut carry.bytes);
            carry.bytes.append(&prefix[prefix_len..]);
            prefix.truncate(prefix_len);
            line_count += memchr_iter(b'\n', &prefix).count() as u64;
            line_count -= memchr_iter(b'\n', &text[end..]).count() as u64;
            let (first_line, offset) = (carry.line, carry.offset);
            (carry.line, carry.offset) =
                (first_line + line_count - u64::from(has_soft_break), offset + (prefix_len + end - HEADROOM) as u64);
            (prefix, end, first_line, offset)
        });
        carry.bytes.append(&text[consumed_end..]);
        let (path, mut line) = (&self.config.path, carry.line);
        let error = match (carry.bytes.len(), carry.in_quotes) {
            _ if let Some(scanner) = &mut record_scanner => carry.find_oversized_record(scanner).map(|record_line| {
                line = record_line;
                RECORD_TOO_LONG_MESSAGE.to_owned()
            }),
            (1.., true) if self.is_last => Some(format!(
                "a quoted field in this row is never closed{}",
                splitter.format_escape_hint(&carry.bytes).unwrap_or(" (--quotes off reads quotes as data)")
            )),
            (..=QUOTED_ROW_LIMIT, true) | (..=ROW_LIMIT, false) => None,
            (_, true) => Some("a quoted field in this row is not closed within the limit of 24 MiB".into()),
            (_, false) => Some(ROW_TOO_LONG_MESSAGE.into()),
        };
        if error.is_none() {
            let _ = self.carry_sender.send(carry);
        }

        let rows = rows.map(|(mut prefix, mut end, first_line, offset)| {
            let mut start = 1;
            if prefix_len < HEADROOM {
                start = HEADROOM - prefix_len;
                text[start..HEADROOM].copy_from_slice(&prefix);
                text[start - 1] = b'\n';
            } else {
                prefix.push(0);
                prefix.rotate_right(1);
                prefix.append(&text[HEADROOM..end]);
                (end, *text) = (prefix.len(), prefix);
            }
            let row_range = RowRange { bytes: start..end, first_line, line_count, violated_encoding: None };
            ExtractedRows { row_range, file_offset: offset, scanned_start }
        });
        Ok((rows, error.map(|reason| Error::at_line(path, line, reason))))
    }
}

impl ScanConfig {
    /// If `morsel` has no line terminator, replaces an occurrence of one of `soft_breaks` with one. Returns true if it
    /// did.
    fn insert_soft_break(&self, morsel: &mut [u8]) -> bool {
        if self.soft_breaks.is_empty() || memchr(b'\n', morsel).is_some() {
            return false;
        }
        let mut candidates =
            self.soft_breaks.iter().filter(|soft_break| soft_break.is_ascii() || self.source_encoding.is_none());
        let found =
            candidates.find_map(|soft_break| Some((memmem::rfind(morsel, soft_break.as_bytes())?, soft_break.len())));
        let Some((index, len)) = found else { return false };
        morsel[index..index + len].fill(b' ');
        morsel[index] = b'\n';
        true
    }

    /// Decodes, validates and parses `rows`. `first_row` is scratch space.
    fn parse(
        &self,
        block: &mut Block,
        rows: ExtractedRows,
        [boundaries, first_row]: [&mut Boundaries; 2],
        on_block: BlockCallback,
    ) -> Result<()> {
        let ExtractedRows { mut row_range, file_offset: offset, scanned_start } = rows;
        let mut line_offsets = Vec::new();
        if self.include_offset {
            let ends = memchr_iter(b'\n', &block.text[row_range.bytes.clone()]);
            line_offsets.extend(
                [0].into_iter().chain(ends.map(|end| end + 1)).map(|index| Cell::from_count(offset + index as u64)),
            );
        }
        if let Some(encoding) = self.source_encoding {
            let mut text = Buffer::with_capacity(2 * row_range.bytes.len());
            text.push(b'\n');
            transcode_into(
                &mut encoding.new_decoder_without_bom_handling(),
                &block.text[row_range.bytes],
                true,
                &mut text,
            );
            (row_range.bytes, block.text) = (1..text.len(), text);
        }
        let is_scanned = scanned_start.is_some_and(|scanned_start| {
            self.splitter.find_boundaries(block.text.padded(), row_range.bytes.start..scanned_start, first_row);
            boundaries.truncate(row_range.bytes.end);
            boundaries.prepend(first_row)
        });
        if !is_scanned {
            self.splitter.find_boundaries(block.text.padded(), row_range.bytes.clone(), boundaries);
        }
        let needs_validation = self.encoding != TextEncoding::Bytes && boundaries.features.has_non_ascii;
        if needs_validation && simdutf8::basic::from_utf8(&block.text[row_range.bytes.clone()]).is_err() {
            row_range.violated_encoding = Some(self.encoding);
        }
        self.parser.parse(block, &row_range, boundaries, &mut |block| {
            if self.include_offset {
                let offsets =
                    block.locations.iter().map(|line| line_offsets[(line - row_range.first_line) as usize]).collect();
                block.columns.push(offsets);
            }
            on_block(block)
        })
    }
}
