//! Reads the bytes of a stream, one decompressed chunk at a time.

use std::ops::Range;

use bytes::Bytes;

use super::compression::{CHUNK_HEADER_SIZE, ChunkHeader, Compression};
use super::file::{OrcFile, build_orc_error};
use crate::buffer::Buffer;
use crate::{Error, Result};

/// The bytes that are loaded from an uncompressed stream at a time.
pub const PLAIN_CHUNK_SIZE: usize = 64 << 10;

/// The positions of one column in an entry of a row index. Each decoder consumes its own.
pub type Positions<'a> = std::slice::Iter<'a, u64>;

/// Stored bytes that have been read ahead.
#[derive(Clone, Default)]
pub struct ReadWindow {
    /// The file offset of `bytes`.
    pub start: u64,
    pub bytes: Bytes,
    /// The minimum size of a read.
    pub min_size: u64,
}

impl ReadWindow {
    /// Returns the bytes at `range` of `file`. It reads ahead no further than the offset `limit`.
    pub fn read_range(&mut self, file: &OrcFile, range: Range<u64>, limit: u64) -> Result<Bytes> {
        if range.start < self.start || range.end > self.start + self.bytes.len() as u64 {
            self.bytes = file.read_range(range.start..range.end.max(limit.min(range.start + self.min_size)))?;
            self.start = range.start;
        }
        Ok(self.bytes.slice((range.start - self.start) as usize..(range.end - self.start) as usize))
    }
}

pub struct Stream<'a> {
    file: &'a OrcFile,
    /// The stream's range of the file.
    range: Range<u64>,
    /// The file offset of the next chunk.
    next_offset: u64,
    window: ReadWindow,
    /// The decompressed bytes. Those before `consumed_len` are consumed.
    buffer: Buffer,
    consumed_len: usize,
}

impl<'a> Stream<'a> {
    pub fn new(file: &'a OrcFile, range: Range<u64>, window: ReadWindow) -> Stream<'a> {
        Stream { file, next_offset: range.start, range, window, buffer: Buffer::default(), consumed_len: 0 }
    }

    #[cold]
    pub fn build_error(&self, reason: &str) -> Error {
        build_orc_error(&self.file.path, reason)
    }

    #[cold]
    fn build_truncation_error(&self) -> Error {
        self.build_error("a stream ends before its last value")
    }

    /// Loads at least `min_len` bytes, or all that are left, and returns the number of unconsumed bytes.
    #[inline]
    pub fn fill_buffer(&mut self, min_len: usize) -> Result<usize> {
        while self.buffer.len() - self.consumed_len < min_len && self.next_offset < self.range.end {
            self.load_chunk()?;
        }
        Ok(self.buffer.len() - self.consumed_len)
    }

    /// Returns the unconsumed bytes, followed by the padding of a [`Buffer`].
    #[inline]
    pub fn get_padded_bytes(&self) -> &[u8] {
        &self.buffer.padded()[self.consumed_len..]
    }

    /// Consumes `len` bytes, which must have been loaded.
    #[inline]
    pub fn consume_bytes(&mut self, len: usize) {
        self.consumed_len += len;
    }

    /// Consumes and returns `len` bytes. They are allocated only as they arrive.
    pub fn read_bytes(&mut self, len: usize) -> Result<&[u8]> {
        if self.fill_buffer(len)? < len {
            return Err(self.build_truncation_error());
        }
        self.consumed_len += len;
        Ok(&self.buffer[self.consumed_len - len..self.consumed_len])
    }

    /// Consumes one of `positions`, which must be at most `limit`.
    pub fn take_position(&self, positions: &mut Positions, limit: u64) -> Result<u64> {
        let position = positions.next().copied().filter(|&position| position <= limit);
        position.ok_or_else(|| self.build_error("a row index has an invalid position"))
    }

    /// Moves to the offset of a chunk and, if the file is compressed, then to an offset in its decompressed bytes.
    pub fn seek(&mut self, positions: &mut Positions) -> Result<()> {
        self.next_offset = self.range.start + self.take_position(positions, self.range.end - self.range.start)?;
        self.buffer.clear();
        self.consumed_len = 0;
        if self.file.compression != Compression::None {
            let skipped_len = self.take_position(positions, self.file.chunk_size as u64)?;
            self.read_bytes(skipped_len as usize)?;
        }
        Ok(())
    }

    /// Returns the `len` stored bytes at the offset of the next chunk.
    fn peek_stored_bytes(&mut self, len: usize) -> Result<Bytes> {
        match self.next_offset + len as u64 {
            end if end > self.range.end => Err(self.build_truncation_error()),
            end => self.window.read_range(self.file, self.next_offset..end, self.range.end),
        }
    }

    fn load_chunk(&mut self) -> Result<()> {
        if self.consumed_len > 0 {
            let unread_len = self.buffer.len() - self.consumed_len;
            self.buffer.copy_within(std::mem::take(&mut self.consumed_len).., 0);
            self.buffer.truncate(unread_len);
        }
        let (header_size, ChunkHeader { stored_len, is_compressed }) = if self.file.compression == Compression::None {
            let stored_len = (self.range.end - self.next_offset).min(PLAIN_CHUNK_SIZE as u64) as usize;
            (0, ChunkHeader { stored_len, is_compressed: false })
        } else {
            (CHUNK_HEADER_SIZE, ChunkHeader::parse(&self.peek_stored_bytes(CHUNK_HEADER_SIZE)?))
        };
        let chunk = self.peek_stored_bytes(header_size + stored_len)?;
        self.next_offset += chunk.len() as u64;
        if !is_compressed {
            self.buffer.append(&chunk[header_size..]);
            return Ok(());
        }
        match self.file.decompress_chunks(chunk, self.file.chunk_size as u64 + 1)? {
            bytes if bytes.len() > self.file.chunk_size => Err(self.build_error("a chunk has an invalid length")),
            bytes => {
                self.buffer.append(&bytes);
                Ok(())
            }
        }
    }
}
