//! Checks the footer of one stripe, and opens the streams that a scan reads.

use std::ops::Range;

use foldhash::HashMap;

use super::compression::Compression;
use super::file::{OrcFile, build_orc_error};
use super::proto::{ColumnEncoding, StreamKind, StripeFooter, StripeInformation};
use super::rle_decoder::{self, IntegerDecoder, RunDecoder};
use super::rle_encoder::Signedness;
use super::stream::{PLAIN_CHUNK_SIZE, ReadWindow, Stream};
use crate::Result;
use crate::block::Cell;
use crate::format::InputMemory;

/// Remote streams that lie within a range of this size are read in one request.
const MAX_SINGLE_REQUEST_BYTES: u64 = 2 << 20;
/// The bytes that one thread reads ahead in a remote file, in total over all its streams.
const REMOTE_READ_AHEAD_BYTES: u64 = 8 << 20;
/// The compression ratio that is assumed before a stream has been read.
const ASSUMED_COMPRESSION_RATIO: u64 = 6;
/// The size of a dictionary that has at least this many stored bytes is read, since its ratio may be far higher.
const MIN_MEASURED_DICTIONARY_BYTES: u64 = 16 << 10;
/// The crate allocates eight bytes for each entry that a dictionary declares, before it reads any. The entries are
/// distinct, so their stream does not compress to less than one byte for this many.
const MAX_DICTIONARY_ENTRIES_PER_BYTE: u64 = 1000;

/// How the streams of a column are read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReadMode {
    Skipped,
    /// One chunk at a time, by a `FlatDecoder`.
    Streamed,
    /// All at once, by the crate.
    Loaded,
}

/// The streams that a scan reads from one stripe.
pub struct StripeLayout {
    /// The byte range in the file, by column id and kind.
    ranges: HashMap<(usize, StreamKind), Range<u64>>,
    /// By column id. Each column that is read has one.
    pub encodings: Vec<ColumnEncoding>,
    pub time_zone: String,
}

impl StripeLayout {
    /// Reads the footer of `stripe`. `read_modes` has an item for each column id.
    pub fn read(file: &OrcFile, stripe: &StripeInformation, read_modes: &[ReadMode]) -> Result<StripeLayout> {
        let is_projected = |id: usize| read_modes.get(id).is_some_and(|&mode| mode != ReadMode::Skipped);
        let footer_start = stripe.offset + stripe.index_length + stripe.data_length;
        let footer: StripeFooter = match (0..read_modes.len()).any(is_projected) {
            true => file.parse_footer(file.read_range(footer_start..footer_start + stripe.footer_length)?)?,
            false => StripeFooter::default(),
        };
        let (mut ranges, mut offset) = (HashMap::default(), stripe.offset);
        for stream in &footer.streams {
            let (range, id) = (offset..offset.saturating_add(stream.length), stream.column_id as usize);
            offset = range.end;
            if let Ok(kind) = StreamKind::try_from(stream.kind)
                && is_projected(id)
            {
                ranges.insert((id, kind), range);
            }
        }
        if offset > footer_start {
            return Err(build_orc_error(&file.path, "a stream lies outside its stripe"));
        }
        let layout = StripeLayout { ranges, encodings: footer.encodings, time_zone: footer.writer_time_zone };
        let has_valid_encoding = |id: usize| {
            let Range { start, end } = layout.find_stream(id, StreamKind::DictionaryData);
            let max_size = (end - start + 1).saturating_mul(MAX_DICTIONARY_ENTRIES_PER_BYTE);
            let encoding = layout.encodings.get(id);
            encoding.is_some_and(|encoding| encoding.is_known() && u64::from(encoding.dictionary_size()) <= max_size)
        };
        if !(0..read_modes.len()).filter(|&id| is_projected(id)).all(has_valid_encoding) {
            return Err(build_orc_error(&file.path, "a column has no valid encoding"));
        }
        Ok(layout)
    }

    pub fn get_encoding(&self, id: usize) -> ColumnEncoding {
        self.encodings[id]
    }

    /// Returns the byte range of a stream. One that the stripe lacks is empty.
    pub fn find_stream(&self, id: usize, kind: StreamKind) -> Range<u64> {
        self.ranges.get(&(id, kind)).cloned().unwrap_or_default()
    }

    /// Iterates over the column id, the kind and the byte range of each stream other than the indexes.
    pub fn iter_data_streams(&self) -> impl Iterator<Item = (usize, StreamKind, Range<u64>)> {
        let streams = self.ranges.iter().map(|(&(id, kind), range)| (id, kind, range.clone()));
        streams.filter(|(_, kind, _)| *kind != StreamKind::RowIndex)
    }

    /// Returns the approximate number of bytes that a scan of the stripe holds. The crate copies each stream, and an
    /// uncompressed one twice.
    pub fn estimate_memory(&self, file: &OrcFile, read_modes: &[ReadMode]) -> Result<u64> {
        let (ratio, chunk_size) = match file.compression {
            Compression::None => (1, PLAIN_CHUNK_SIZE as u64),
            _ => (ASSUMED_COMPRESSION_RATIO, file.chunk_size as u64),
        };
        let mut sizes = self.iter_data_streams().map(|(id, kind, range)| {
            let (stored_size, expanded_size) =
                (range.end - range.start, (range.end - range.start).saturating_mul(ratio));
            Ok(match read_modes[id] {
                ReadMode::Loaded if file.compression == Compression::None => 3 * stored_size,
                _ if kind == StreamKind::DictionaryData && stored_size >= MIN_MEASURED_DICTIONARY_BYTES => {
                    self.measure_dictionary(file, id)?
                }
                _ if kind == StreamKind::DictionaryData => expanded_size,
                ReadMode::Loaded => 2 * stored_size + expanded_size.min(2 * chunk_size),
                _ => (2 * expanded_size).min(2 * chunk_size + stored_size.min(self.compute_read_ahead(file))),
            })
        });
        sizes.try_fold(0u64, |sum, size: Result<u64>| Ok(sum.saturating_add(size?)))
    }

    /// Returns the size in bytes of the dictionary of the column `id`, with a cell for each entry.
    fn measure_dictionary(&self, file: &OrcFile, id: usize) -> Result<u64> {
        let window = ReadWindow { min_size: self.compute_read_ahead(file), ..ReadWindow::default() };
        let mut lengths =
            StripeSource { file, layout: self, window }.open_integers(id, StreamKind::Length, Signedness::Unsigned);
        let mut size = 0u64;
        while let Some(run) = lengths.read_run()? {
            size = size.saturating_add((rle_decoder::sum_lengths(run) + size_of::<Cell>() * run.len()) as u64);
        }
        Ok(size)
    }

    /// Returns the minimum size of a read from one stream.
    fn compute_read_ahead(&self, file: &OrcFile) -> u64 {
        if file.file.is_remote() { REMOTE_READ_AHEAD_BYTES / self.ranges.len().max(2) as u64 } else { 0 }
    }
}

/// Reserves memory for a stripe of `file` that needs `byte_count` bytes.
pub fn reserve_stripe_memory(file: &OrcFile, byte_count: u64) -> Result<()> {
    let subject = format_args!("{}: an ORC stripe", file.path);
    InputMemory::current().reserve_unit(byte_count, subject, "select fewer columns with -s")
}

/// A stripe that is being read.
pub struct StripeSource<'a> {
    pub file: &'a OrcFile,
    pub layout: &'a StripeLayout,
    /// Holds all streams of a small remote stripe.
    window: ReadWindow,
}

impl<'a> StripeSource<'a> {
    pub fn open(file: &'a OrcFile, layout: &'a StripeLayout) -> Result<StripeSource<'a>> {
        let mut window = ReadWindow { min_size: layout.compute_read_ahead(file), ..ReadWindow::default() };
        let ranges = layout.iter_data_streams().map(|(_, _, range)| range);
        if let Some(span) = ranges.reduce(|left, right| left.start.min(right.start)..left.end.max(right.end))
            && file.file.is_remote()
            && span.end - span.start <= MAX_SINGLE_REQUEST_BYTES
        {
            window.read_range(file, span, 0)?;
        }
        Ok(StripeSource { file, layout, window })
    }

    /// Reserves memory for values of `byte_count` bytes.
    pub fn reserve_memory(&self, byte_count: usize) -> Result<()> {
        reserve_stripe_memory(self.file, byte_count as u64)
    }

    pub fn read_stored_bytes(&self, range: Range<u64>) -> Result<bytes::Bytes> {
        self.window.clone().read_range(self.file, range, 0)
    }

    pub fn open_stream(&self, id: usize, kind: StreamKind) -> Stream<'a> {
        Stream::new(self.file, self.layout.find_stream(id, kind), self.window.clone())
    }

    pub fn open_integers(&self, id: usize, kind: StreamKind, signedness: Signedness) -> IntegerDecoder<'a> {
        let decode_run = match (self.layout.get_encoding(id).is_version_1(), signedness) {
            (true, Signedness::Signed) => rle_decoder::decode_v1_run::<true>,
            (true, Signedness::Unsigned) => rle_decoder::decode_v1_run::<false>,
            (false, Signedness::Signed) => rle_decoder::decode_v2_run::<true>,
            (false, Signedness::Unsigned) => rle_decoder::decode_v2_run::<false>,
        };
        RunDecoder::new(self.open_stream(id, kind), decode_run)
    }
}
