//! Adapts a file to the I/O traits of the `parquet` crate, and converts that crate's errors and panics to [`Error`].

use std::io::{self, Read};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use bytes::Bytes;
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length};

use super::decompress::BufferPool;
use crate::format::varint::read_varint;
use crate::format::{InputMemory, ROW_LIMIT, ReaderMemory};
use crate::message::escape_for_display;
use crate::storage::{Content, ReadAt, SpillFile};
use crate::unwind::catch_panic;
use crate::{Error, Result};

/// The bytes that one thread reads ahead in a remote file, in total over all its columns.
const REMOTE_READ_AHEAD_BYTES: usize = 16 << 20;
const MIN_WINDOW_BYTES: usize = 8 << 10;
/// A smaller page fits under any memory limit.
const MIN_RESERVED_PAGE_BYTES: u64 = 4 << 20;

/// Returns random access to `content`. A stream is copied to a temporary file, since Parquet is read footer first.
pub fn make_seekable(content: Content, path: &str) -> Result<Arc<dyn ReadAt>> {
    match content {
        Content::Seekable(file) => Ok(file),
        Content::Stream(stream) => Ok(Arc::new(SpillFile::copy_from(stream, path)?)),
    }
}

/// Opens the projected column chunks of one row group.
#[derive(Clone)]
pub(super) struct RowGroupSource {
    file: Arc<dyn ReadAt>,
    path: Arc<str>,
    /// The minimum size of a read.
    window_size: usize,
    pub pool: BufferPool,
    memory: Arc<InputMemory>,
    /// The first I/O or memory error. The crate keeps only an error's text, and would make it look like corruption.
    first_error: Arc<OnceLock<Error>>,
}

/// Provides buffered access to one column chunk.
#[derive(Clone)]
pub(super) struct ChunkSource(Arc<ChunkState>);

struct ChunkState {
    group: RowGroupSource,
    byte_range: Range<u64>,
    /// The largest uncompressed size that a page header may declare.
    max_page_size: u64,
    /// The uncompressed size in the most recently read page header.
    page_size: AtomicU64,
    /// The file offset and the bytes of the most recent read.
    window: Mutex<(u64, Bytes)>,
}

impl RowGroupSource {
    /// The source buffers `chunk_count` chunks at a time.
    pub fn new(
        file: Arc<dyn ReadAt>,
        path: &str,
        chunk_count: usize,
        pool: &BufferPool,
        memory: &ReaderMemory,
    ) -> RowGroupSource {
        let task_bytes = memory.total_bytes / memory.thread_count;
        let read_ahead_bytes = if file.is_remote() { REMOTE_READ_AHEAD_BYTES.min(task_bytes / 2) } else { 0 };
        let window_size = MIN_WINDOW_BYTES.max(read_ahead_bytes / chunk_count.max(2));
        let (pool, memory) = (pool.clone(), InputMemory::current());
        RowGroupSource { file, path: path.into(), window_size, pool, memory, first_error: Arc::default() }
    }

    /// Fails if a page that has `byte_count` bytes, compressed and uncompressed together, cannot fit in memory.
    fn check_page_memory(&self, byte_count: u64) -> io::Result<()> {
        if byte_count < MIN_RESERVED_PAGE_BYTES {
            return Ok(());
        }
        let subject = format_args!("{}: a Parquet page", self.path);
        let result = self.memory.reserve_unit(byte_count, subject, "write the file with smaller pages");
        result.map_err(|error| self.first_error.get_or_init(|| error).clone().into())
    }

    pub fn open_chunk(&self, chunk: &ColumnChunkMetaData) -> ChunkSource {
        let (start, len) = chunk.byte_range();
        let byte_range = start..start.saturating_add(len).min(self.file.size());
        let max_compression_ratio = match chunk.compression() {
            // One command of a few bytes copies up to 16 MiB.
            Compression::BROTLI(_) => 16 << 20,
            Compression::ZSTD(_) => 32 << 10,
            _ => 1032,
        };
        let declared_size = chunk.uncompressed_size().clamp(ROW_LIMIT as i64, i32::MAX.into()) as u64;
        let max_page_size =
            declared_size.min(byte_range.end.saturating_sub(start).saturating_mul(max_compression_ratio));
        let (page_size, window) = Default::default();
        ChunkSource(Arc::new(ChunkState { group: self.clone(), byte_range, max_page_size, page_size, window }))
    }

    /// Fails with the recorded error if it is an I/O error.
    pub fn check_io_error(&self) -> Result<()> {
        self.first_error.get().filter(|error| matches!(error, Error::Io(_))).cloned().map_or(Ok(()), Err)
    }

    /// Returns the recorded error if there is one, otherwise `error`.
    pub fn resolve_error(&self, error: Error) -> Error {
        self.first_error.get().cloned().unwrap_or(error)
    }
}

impl ChunkSource {
    /// Returns the uncompressed size in the most recently read page header, which the crate does not expose.
    pub fn get_page_size(&self) -> usize {
        self.0.page_size.load(Relaxed) as usize
    }

    /// Fails if `byte_count` bytes for a page cannot fit in memory.
    pub fn check_page_memory(&self, byte_count: u64) -> io::Result<()> {
        self.0.group.check_page_memory(byte_count)
    }

    /// Returns at least `len` bytes from file offset `start`.
    fn read_at_least(&self, start: u64, len: usize) -> io::Result<Bytes> {
        let ChunkState { group, byte_range, window, .. } = &*self.0;
        if start < byte_range.start || start.saturating_add(len as u64) > byte_range.end {
            return Err(io::Error::other("a page lies outside its column chunk"));
        }
        let mut window = window.lock().unwrap_or_else(PoisonError::into_inner);
        if start < window.0 || start + len as u64 > window.0 + window.1.len() as u64 {
            *window = Default::default();
            let read_size = (byte_range.end - start).min(len.max(group.window_size) as u64) as usize;
            let bytes = group.pool.fill_buffer(read_size, |buffer| group.file.read_at(start, buffer));
            let bytes = bytes.map_err(|error| group.first_error.get_or_init(|| error).clone())?;
            if len > group.window_size {
                return Ok(bytes);
            }
            *window = (start, bytes);
        }
        Ok(window.1.slice((start - window.0) as usize..))
    }
}

impl Length for ChunkSource {
    fn len(&self) -> u64 {
        self.0.group.file.size()
    }
}

impl ChunkReader for ChunkSource {
    type T = PageHeaderReader;

    fn get_read(&self, start: u64) -> Result<PageHeaderReader, ParquetError> {
        Ok(PageHeaderReader { source: self.clone(), start, offset: start, buffered: Bytes::new() })
    }

    fn get_bytes(&self, start: u64, len: usize) -> Result<Bytes, ParquetError> {
        Ok(if len == 0 { Bytes::new() } else { self.read_at_least(start, len)?.slice(..len) })
    }
}

/// Streams one page header, which is the only thing that the crate reads as a stream.
pub(super) struct PageHeaderReader {
    source: ChunkSource,
    start: u64,
    offset: u64,
    buffered: Bytes,
}

impl Read for PageHeaderReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.offset == self.start {
            let chunk = &self.source.0;
            let prefix_len = chunk.byte_range.end.saturating_sub(self.start).clamp(1, 16);
            self.buffered = self.source.read_at_least(self.start, prefix_len as usize)?;
            // Validate the declared size first, because it is allocated unchecked.
            let is_valid = |&[size, _]: &[u64; 2]| size <= chunk.max_page_size;
            let Some([page_size, compressed_size]) = parse_page_sizes(&self.buffered).filter(is_valid) else {
                return Err(io::Error::other("a page header has an invalid uncompressed size or compressed size"));
            };
            chunk.group.check_page_memory(page_size + compressed_size.min(chunk.byte_range.end - self.start))?;
            chunk.page_size.store(page_size, Relaxed);
        } else if self.buffered.is_empty() {
            self.buffered = self.source.read_at_least(self.offset, 1)?;
        }
        let bytes_read = (&self.buffered[..]).read(out)?;
        bytes::Buf::advance(&mut self.buffered, bytes_read);
        self.offset += bytes_read as u64;
        Ok(bytes_read)
    }
}

/// Returns a page's uncompressed and compressed size: the second and third field of `header`, which are zigzag varints
/// in Thrift's compact protocol.
fn parse_page_sizes(header: &[u8]) -> Option<[u64; 2]> {
    let mut fields = header.strip_prefix(&[0x15])?.get(1..)?.strip_prefix(&[0x15])?;
    let uncompressed_size = read_varint(&mut fields)? / 2;
    let compressed_size = read_varint(&mut fields.strip_prefix(&[0x15])?)? / 2;
    Some([uncompressed_size, compressed_size])
}

pub fn corrupt_file_error(path: &str, reason: &str) -> Error {
    Error::Data(format!("{path}: the Parquet file is damaged ({reason}); copy or write it again"))
}

/// Runs `call`, a call into the crate, which may panic on a corrupt file. Errors and panics become errors that name
/// `path`, and the panic message is suppressed.
pub fn call_guarded<T>(path: &str, call: impl FnOnce() -> Result<T, Box<dyn std::error::Error>>) -> Result<T> {
    let result = catch_panic(call);
    result.map_err(|_| corrupt_file_error(path, "its structure is inconsistent"))?.map_err(|error| {
        let message = error.to_string();
        if message.contains("UTF-8") || message.contains("utf-8") {
            return Error::Data(format!("{path}: a string is not UTF-8 (--encoding bytes passes it through)"));
        }
        // Strip the prefixes that each layer of the crate adds.
        let detail: String = message.rsplit("rror: ").next().unwrap_or_default().chars().take(120).collect();
        corrupt_file_error(path, &escape_for_display(detail.trim_start_matches("External: ").as_bytes()))
    })
}

#[cfg(test)]
mod tests {
    use super::parse_page_sizes;

    #[test]
    fn truncated_or_overlong_page_size_is_invalid() {
        let header = [0x15, 0, 0x15, 0x80, 0x01, 0x15, 0x82, 0x01];
        assert_eq!(parse_page_sizes(&header), Some([64, 65]));
        assert!((0..header.len()).all(|len| parse_page_sizes(&header[..len]).is_none()));
        assert_eq!(parse_page_sizes(&[&header[..3], &[0xFF; 11], &[0, 0x15, 2]].concat()), None);
    }
}
