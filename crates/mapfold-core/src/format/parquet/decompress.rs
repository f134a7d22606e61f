//! Decompresses pages into recycled buffers. The crate allocates a buffer for each page, and the page faults of a large
//! allocation cost about as much as Snappy itself.

use std::sync::{Arc, Mutex};

use brotli_decompressor::{BrotliResult, brotli_decode};
use bytes::Bytes;
use parquet::basic::Compression;
use parquet::column::page::Page;
use parquet::errors::{ParquetError, Result};

use crate::format::{InputMemory, Loan};
use crate::sync::lock;

/// The allocator itself recycles buffers below this size.
const MIN_POOLED_BYTES: usize = 64 << 10;
/// The maximum total size of the unused buffers of a pool.
const MAX_UNUSED_BYTES: usize = 64 << 20;

/// The page buffers of one scan.
#[derive(Clone)]
pub(super) struct BufferPool(Arc<Mutex<PoolState>>);

struct PoolState {
    unused_buffers: Vec<Vec<u8>>,
    /// The total size of the buffers that are in use.
    used_bytes: usize,
    /// Unused buffers are freed while the total size of all buffers exceeds this.
    capacity: usize,
    /// The memory that has been added to `capacity`.
    loans: Vec<Loan>,
}

impl PoolState {
    fn free_excess_buffers(&mut self) {
        let mut unused_bytes: usize = self.unused_buffers.iter().map(Vec::len).sum();
        while unused_bytes > self.capacity.saturating_sub(self.used_bytes).min(MAX_UNUSED_BYTES) {
            unused_bytes -= self.unused_buffers.remove(0).len();
        }
    }
}

/// The first `len` bytes of a buffer that returns to `pool` when it is dropped.
struct PooledBuffer {
    bytes: Vec<u8>,
    len: usize,
    pool: BufferPool,
}

impl BufferPool {
    pub fn new(capacity: usize) -> BufferPool {
        BufferPool(Arc::new(Mutex::new(PoolState {
            unused_buffers: Vec::new(),
            used_bytes: 0,
            capacity,
            loans: Vec::new(),
        })))
    }

    /// Returns true if the capacity is at least `byte_count`, after borrowing what it lacks from the job's surplus.
    pub fn try_reserve(&self, byte_count: usize) -> bool {
        let mut state = lock(&self.0);
        if byte_count > state.capacity {
            let Some(loan) = InputMemory::current().borrow_surplus(byte_count - state.capacity) else { return false };
            state.loans.push(loan);
            state.capacity = byte_count;
        }
        true
    }

    /// Returns `len` bytes, all of which `fill` must write.
    pub fn fill_buffer<E>(&self, len: usize, fill: impl FnOnce(&mut [u8]) -> Result<(), E>) -> Result<Bytes, E> {
        if len < MIN_POOLED_BYTES {
            let mut bytes = vec![0; len];
            return fill(&mut bytes).map(|()| bytes.into());
        }
        let mut state = lock(&self.0);
        let index = state.unused_buffers.iter().rposition(|buffer| (len..len + len / 2).contains(&buffer.len()));
        let recycled = index.map(|index| state.unused_buffers.remove(index));
        // The margin lets a new buffer hold a slightly larger page next.
        let size = recycled.as_ref().map_or(len + len / 16, Vec::len);
        state.used_bytes += size;
        state.free_excess_buffers();
        drop(state);
        let bytes = recycled.unwrap_or_else(|| vec![0; size]);
        let mut buffer = PooledBuffer { bytes, len, pool: self.clone() };
        fill(&mut buffer.bytes[..len])?;
        Ok(Bytes::from_owner(buffer))
    }
}

impl AsRef<[u8]> for PooledBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

impl Drop for PooledBuffer {
    fn drop(&mut self) {
        let mut state = lock(&self.pool.0);
        state.used_bytes -= self.bytes.len();
        state.unused_buffers.push(std::mem::take(&mut self.bytes));
        state.free_excess_buffers();
    }
}

/// A codec that is run here. The crate runs the others.
#[derive(Clone, Copy)]
pub(super) enum PageCodec {
    Snappy,
    Zstd,
    Brotli,
}

impl PageCodec {
    pub fn from_compression(compression: Compression) -> Option<PageCodec> {
        match compression {
            Compression::SNAPPY => Some(PageCodec::Snappy),
            Compression::ZSTD(_) => Some(PageCodec::Zstd),
            Compression::BROTLI(_) => Some(PageCodec::Brotli),
            _ => None,
        }
    }

    /// Replaces the data of `page` with its `uncompressed_size` decompressed bytes.
    pub fn decompress_page(self, page: &mut Page, uncompressed_size: usize, pool: &BufferPool) -> Result<()> {
        // The levels of a version 2 page are never compressed.
        let (data, level_size) = match page {
            Page::DataPageV2 { is_compressed: false, .. } => return Ok(()),
            Page::DataPageV2 { buf, def_levels_byte_len, rep_levels_byte_len, .. } => {
                (buf, *def_levels_byte_len as usize + *rep_levels_byte_len as usize)
            }
            Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. } => (buf, 0),
        };
        let size_error = || ParquetError::General("a page does not have the size that its header declares".into());
        let (levels, compressed) = data.split_at_checked(level_size).ok_or_else(size_error)?;
        *data = pool.fill_buffer(uncompressed_size, |out| {
            let (out_levels, out) = out.split_at_mut_checked(level_size).ok_or_else(size_error)?;
            out_levels.copy_from_slice(levels);
            let size = match self {
                _ if out.is_empty() => 0,
                PageCodec::Snappy => {
                    snap::raw::Decoder::new().decompress(compressed, out).map_err(std::io::Error::from)?
                }
                PageCodec::Zstd => zstd::bulk::decompress_to_buffer(compressed, out)?,
                PageCodec::Brotli => {
                    let info = brotli_decode(compressed, out);
                    let BrotliResult::ResultSuccess = info.result else {
                        return Err(ParquetError::General("a page has invalid Brotli data".into()));
                    };
                    info.decoded_size
                }
            };
            if size == out.len() { Ok(()) } else { Err(size_error()) }
        })?;
        Ok(())
    }
}

#[test]
fn unused_buffers_are_freed_for_those_in_use() {
    let pool = BufferPool::new(1700 << 10);
    let allocate = |kib: usize| pool.fill_buffer(kib << 10, |_| Result::<()>::Ok(())).unwrap();
    let list_unused_kib = || Vec::from_iter(lock(&pool.0).unused_buffers.iter().map(|buffer| buffer.len() >> 10));
    drop([allocate(160), allocate(320)]);
    assert_eq!(list_unused_kib(), [170, 340]);
    let large = allocate(1280);
    assert_eq!(list_unused_kib(), [340]);
    drop(large);
    let _recycled = allocate(300);
    assert_eq!(list_unused_kib(), [1360]);
}
