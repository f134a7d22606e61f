//! Passes the lines of a [`RowRange`] to a [`LineParser`].

use std::ops::Range;
use std::sync::Arc;

use bstr::ByteSlice;

use super::boundaries::Boundaries;
use super::records::{RECORD_LIMIT, RECORD_TOO_LONG_MESSAGE};
use super::row_range::{BlockCallback, RowRange, RowRangeParser};
use super::splitter::{FieldSplitter, RowKind, trim_carriage_returns};
use crate::block::{Block, Cell};
use crate::format::{LineParser, ReadProjection};
use crate::{Error, Result};

/// Returns the maximum number of rows in a block of `column_count` columns. It bounds the memory of the cells, and of the
/// columns that are computed from them, when rows are short.
pub fn compute_max_block_rows(column_count: usize) -> usize {
    const MAX_ROWS: usize = 8000;
    const MAX_CELLS: usize = 128 << 10;
    MAX_ROWS.min(MAX_CELLS / (column_count + 1) + 1)
}

pub struct LineRangeParser {
    splitter: FieldSplitter,
    parser: Arc<dyn LineParser>,
    column_count: usize,
    include_raw: bool,
    path: String,
}

impl LineRangeParser {
    pub fn new(
        splitter: FieldSplitter,
        parser: Arc<dyn LineParser>,
        projection: &ReadProjection,
        path: &str,
    ) -> LineRangeParser {
        LineRangeParser {
            splitter,
            parser,
            column_count: projection.columns.len(),
            include_raw: projection.include_raw,
            path: path.to_owned(),
        }
    }

    /// Moves up to `max_count` leading lines from `boundaries` to `lines`, while their first bytes show that they are
    /// neither blank nor comments. Returns their count.
    #[inline(never)]
    fn take_data_lines(&self, text: &[u8], boundaries: &mut &[u32], max_count: usize, lines: &mut Vec<Cell>) -> usize {
        let comment_byte = self.splitter.comment.as_ref().and_then(|prefix| prefix.bytes().next()).unwrap_or(0);
        let starts_data = |&&[previous_end, _]: &&[u32; 2]| {
            let first_byte = text[previous_end as usize + 1];
            first_byte > b' ' && first_byte != comment_byte
        };
        let count = boundaries.array_windows().take(max_count).take_while(starts_data).count();
        lines.extend(boundaries[..=count].array_windows().map(|&[previous_end, end]| {
            let start = previous_end as usize + 1;
            Cell::text(start, trim_carriage_returns(text, end as usize) - start)
        }));
        *boundaries = &boundaries[count..];
        count
    }
}

/// Returns the non-blank segments of `text[line]` between NUL bytes.
fn split_at_nul(text: &[u8], line: Range<usize>) -> Vec<Range<usize>> {
    let (mut segments, mut end) = (Vec::new(), line.start);
    while let Some(nul_count) = text[end..line.end].find_not_byteset([0]) {
        let start = end + nul_count;
        end = memchr::memchr(0, &text[start..line.end]).map_or(line.end, |len| start + len);
        if !text[start..end].trim_ascii().is_empty() {
            segments.push(start..end);
        }
    }
    segments
}

impl RowRangeParser for LineRangeParser {
    fn parse(
        &self,
        block: &mut Block,
        row_range: &RowRange,
        boundaries: &Boundaries,
        on_block: BlockCallback,
    ) -> Result<()> {
        let (has_carriage_return, mut boundaries) = (boundaries.features.has_carriage_return, boundaries.get_offsets());
        let mut record_scanner = self.splitter.record_start.as_ref().map(|rule| rule.create_scanner(None));
        let (max_rows, text_len, mut line) =
            (compute_max_block_rows(self.column_count), block.text.len(), row_range.first_line);
        let mut lines = Vec::with_capacity(max_rows.min(boundaries.len()));
        let has_nul = self.parser.splits_at_nul() && memchr::memchr(0, &block.text[row_range.bytes.clone()]).is_some();
        let is_plain = record_scanner.is_none() && !has_nul && row_range.violated_encoding.is_none();
        while boundaries.len() > 1 {
            block.clear_rows(self.column_count + usize::from(self.include_raw));
            block.text.truncate(text_len);
            lines.clear();
            let mut oversized_record_line = None;
            while lines.len() < max_rows {
                if is_plain {
                    let count = self.take_data_lines(&block.text, &mut boundaries, max_rows - lines.len(), &mut lines);
                    block.locations.extend(line..line + count as u64);
                    line += count as u64;
                    if lines.len() == max_rows {
                        break;
                    }
                }
                let (bytes, location) = if let Some(scanner) = &mut record_scanner {
                    let Some(record) = scanner.next_record(&block.text, &mut boundaries, &mut line) else { break };
                    if record.total_size > RECORD_LIMIT {
                        oversized_record_line = Some(record.line);
                        break;
                    }
                    if record.bytes.is_empty() {
                        continue;
                    }
                    (scanner.normalize_record(block, &record, has_carriage_return), record.line)
                } else {
                    let Some(row) = self.splitter.next_row(&block.text, &mut boundaries, &mut line, false) else {
                        break;
                    };
                    if row.kind != RowKind::Data {
                        continue;
                    }
                    (row.bytes, row.line)
                };
                let mut push_row = |block: &mut Block, bytes: Range<usize>| {
                    if let Some(reason) = row_range.check_encoding(&block.text[bytes.clone()]) {
                        block.reject_row(lines.len(), reason);
                    }
                    lines.push(Cell::text(bytes.start, bytes.len()));
                    block.locations.push(location);
                };
                if has_nul {
                    split_at_nul(&block.text, bytes).into_iter().for_each(|bytes| push_row(block, bytes));
                } else {
                    push_row(block, bytes);
                }
            }
            self.parser.parse(block, &lines);
            if self.include_raw {
                block.columns[self.column_count].extend(&lines);
            }
            on_block(block)?;
            if let Some(line) = oversized_record_line {
                return Err(Error::at_line(&self.path, line, RECORD_TOO_LONG_MESSAGE));
            }
        }
        Ok(())
    }
}
