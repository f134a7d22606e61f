//! A run: sorted records in blocks, with an index of each block's fence key (its first group key) and checksum.

mod staged;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
pub use staged::StagedRun;

use super::record::{Extent, Record};
use crate::Result;
use crate::buffer::Buffer;
use crate::runtime::memory::{Reservation, free_block, prefetch_range};
use crate::storage::{ReadAt, SpillAllocator, TemporaryFile, build_spill_corruption_error};

/// Fence keys are truncated to this length. Ranges start at fence keys, so the rest of a group key never matters.
const FENCE_KEY_LEN: usize = 64;

pub struct Run {
    storage: RunStorage,
    index: RunIndex,
    pub record_count: u64,
    pub size: u64,
    pub block_size: u64,
    /// The bytes by which long records enlarge the largest spilled block, which a cursor must load whole.
    pub oversize_bytes: u64,
}

enum RunStorage {
    Memory { bytes: Arc<Buffer>, _reservation: Reservation },
    File { file: Arc<dyn ReadAt>, offset: u64 },
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct RunIndex {
    blocks: Vec<BlockEntry>,
    fence_keys: Vec<u8>,
}

#[derive(Clone, Serialize, Deserialize)]
struct BlockEntry {
    start: u64,
    fence_key_start: u32,
    fence_key_len: u8,
    checksum: u32,
}

impl Run {
    fn new(storage: RunStorage, index: RunIndex, record_count: u64, size: u64, block_size: u64) -> Run {
        let run = Run { storage, index, record_count, size, block_size, oversize_bytes: 0 };
        let max_block_size = run.fence_keys().map(|(_, size)| size).max().filter(|_| !run.is_in_memory());
        Run { oversize_bytes: max_block_size.unwrap_or(0).saturating_sub(2 * block_size), ..run }
    }

    pub(crate) fn is_in_memory(&self) -> bool {
        matches!(self.storage, RunStorage::Memory { .. })
    }

    pub(super) fn free_storage(self) {
        if let RunStorage::Memory { bytes, .. } = self.storage {
            Arc::into_inner(bytes).into_iter().for_each(|bytes| free_block(bytes.into_vec()));
        }
    }

    fn get_fence_key(&self, block: &BlockEntry) -> &[u8] {
        &self.index.fence_keys[block.fence_key_start as usize..][..usize::from(block.fence_key_len)]
    }

    fn block_start(&self, block: usize) -> u64 {
        self.index.blocks.get(block).map_or(self.size, |block| block.start)
    }

    /// Returns each block's fence key and size.
    pub(crate) fn fence_keys(&self) -> impl Iterator<Item = (&[u8], u64)> {
        let blocks = self.index.blocks.iter().enumerate();
        blocks.map(|(index, block)| (self.get_fence_key(block), self.block_start(index + 1) - block.start))
    }

    /// Returns the blocks that may contain group keys in `lower..upper`.
    fn find_blocks(&self, lower: &[u8], upper: Option<&[u8]>) -> std::ops::Range<usize> {
        let end = upper.map_or(self.index.blocks.len(), |upper| self.count_blocks_below(upper));
        self.count_blocks_strictly_below(lower).saturating_sub(1)..end
    }

    /// Returns the number of blocks that may contain a group key less than `bound`.
    fn count_blocks_below(&self, bound: &[u8]) -> usize {
        self.index.blocks.partition_point(|block| self.get_fence_key(block) < bound)
    }

    /// Returns the number of blocks whose first group key is certainly less than `bound`, despite truncation.
    fn count_blocks_strictly_below(&self, bound: &[u8]) -> usize {
        self.count_blocks_below(&bound[..bound.len().min(FENCE_KEY_LEN)])
    }
}

pub struct RunWriter {
    /// The whole run if it stays in memory; otherwise the blocks not yet written.
    bytes: Buffer,
    bytes_written: u64,
    target: RunTarget,
    index: RunIndex,
    record_count: u64,
    block_size: u64,
    block_end: u64,
}

enum RunTarget {
    Memory(Reservation),
    File(Arc<TemporaryFile>, u64),
}

impl RunWriter {
    pub(crate) fn in_memory(reservation: Reservation, size: u64) -> RunWriter {
        let bytes = Buffer::with_capacity(size as usize);
        crate::runtime::memory::prefault_block(bytes.padded());
        RunWriter::new(bytes, RunTarget::Memory(reservation), size / 1024)
    }

    pub(crate) fn in_spill_file(spill: &SpillAllocator, size: u64) -> Result<RunWriter> {
        let (file, offset) = spill.allocate_range(size)?;
        let block_size = (size / 256).min(16 << 10).max(size / 8192);
        Ok(RunWriter::new(Buffer::default(), RunTarget::File(file, offset), block_size))
    }

    fn new(bytes: Buffer, target: RunTarget, block_size: u64) -> RunWriter {
        let block_size = block_size.max(if cfg!(test) { 1 } else { 2 << 10 });
        RunWriter {
            bytes,
            bytes_written: 0,
            target,
            index: RunIndex::default(),
            record_count: 0,
            block_size,
            block_end: 0,
        }
    }

    #[inline(always)]
    pub fn push(&mut self, record: Record) -> Result<()> {
        if self.bytes_written + self.bytes.len() as u64 >= self.block_end {
            self.begin_block(record.group())?;
        }
        let Extent { start, end, .. } = record.extent;
        self.bytes.append_padded(&record.bytes.padded()[start..], end - start);
        self.record_count += 1;
        Ok(())
    }

    #[cold]
    fn begin_block(&mut self, group: &[u8]) -> Result<()> {
        self.end_block(256 << 10)?;
        let (start, fence_key) =
            (self.bytes_written + self.bytes.len() as u64, &group[..group.len().min(FENCE_KEY_LEN)]);
        let fence_key_start = self.index.fence_keys.len() as u32;
        self.index.blocks.push(BlockEntry {
            start,
            fence_key_start,
            fence_key_len: fence_key.len() as u8,
            checksum: 0,
        });
        self.index.fence_keys.extend_from_slice(fence_key);
        self.block_end = start + self.block_size;
        Ok(())
    }

    /// For a spilled run, checksums the last block, and writes the buffered blocks if they total at least `min_bytes`.
    fn end_block(&mut self, min_bytes: usize) -> Result<()> {
        if let (RunTarget::File(file, offset), Some(block)) = (&self.target, self.index.blocks.last_mut()) {
            block.checksum = crc32fast::hash(&self.bytes[(block.start - self.bytes_written) as usize..]);
            if self.bytes.len() >= min_bytes {
                file.write_at(offset + self.bytes_written, &self.bytes)?;
                self.bytes_written += self.bytes.len() as u64;
                self.bytes.clear();
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Run> {
        self.end_block(0)?;
        self.index.blocks.shrink_to_fit();
        self.index.fence_keys.shrink_to_fit();
        let size = self.bytes_written + self.bytes.len() as u64;
        let storage = match self.target {
            RunTarget::Memory(reservation) => {
                RunStorage::Memory { bytes: Arc::new(self.bytes), _reservation: reservation }
            }
            RunTarget::File(file, offset) => RunStorage::File { file, offset },
        };
        Ok(Run::new(storage, self.index, self.record_count, size, self.block_size))
    }
}

/// Reads the records of one run within a range of group keys.
#[derive(Clone)]
pub struct Cursor {
    bytes: Arc<Buffer>,
    extent: Extent,
    /// The end offset of the loaded records.
    end: usize,
    run: Arc<Run>,
    /// The blocks not yet loaded.
    blocks: std::ops::Range<usize>,
    /// Blocks from this index on may contain group keys at or above `upper`.
    first_boundary_block: usize,
    upper: Option<Arc<[u8]>>,
}

impl Cursor {
    /// Returns a cursor at the first record in `lower..upper`, or `None` if the run has none.
    pub fn new(run: &Arc<Run>, lower: &[u8], upper: Option<Arc<[u8]>>) -> Result<Option<Cursor>> {
        let block_count = run.index.blocks.len();
        let blocks = run.find_blocks(lower, upper.as_deref());
        let first_boundary_block =
            upper.as_ref().map_or(block_count, |upper| run.count_blocks_strictly_below(upper).saturating_sub(1));
        let bytes = match &run.storage {
            RunStorage::Memory { bytes, .. } => bytes.clone(),
            RunStorage::File { .. } => Arc::default(),
        };
        let mut cursor =
            Cursor { bytes, extent: Extent::default(), end: 0, run: run.clone(), blocks, first_boundary_block, upper };
        while cursor.advance()? {
            if !cursor.record().is_group_less_than(lower) {
                return Ok(Some(cursor));
            }
        }
        Ok(None)
    }

    #[inline(always)]
    pub fn record(&self) -> Record<'_> {
        Record { bytes: &self.bytes, extent: self.extent }
    }

    /// Returns the next record if it is already loaded.
    #[inline(always)]
    pub(crate) fn peek_loaded(&self) -> Option<Record<'_>> {
        let (bytes, next) = (&*self.bytes, self.extent.end);
        if next < self.end { Some(Record { bytes, extent: Extent::decode(bytes, next) }) } else { None }
    }

    /// Moves to the next record. Returns false at the end of the range.
    #[inline(always)]
    pub fn advance(&mut self) -> Result<bool> {
        if self.extent.end >= self.end && !self.load_next_block()? {
            return Ok(false);
        }
        self.extent = Extent::decode(&self.bytes, self.extent.end);
        prefetch_range(self.bytes.padded(), self.extent.end + 256, self.extent.end - self.extent.start);
        Ok(true)
    }

    #[cold]
    fn load_next_block(&mut self) -> Result<bool> {
        let Some(block) = self.blocks.next() else { return Ok(false) };
        let (start, end) = (self.run.block_start(block), self.run.block_start(block + 1));
        (self.extent.end, self.end) = (start as usize, end as usize);
        if let RunStorage::File { file, offset } = &self.run.storage {
            let (bytes, size) = (Arc::make_mut(&mut self.bytes), (end - start) as usize);
            if bytes.memory_usage() < size + crate::buffer::PAD {
                *bytes = Buffer::with_capacity(size + 1024);
            }
            bytes.clear();
            file.read_at(offset + start, &mut bytes.reserve_spare(size)[..size])?;
            bytes.advance(size);
            if crc32fast::hash(bytes) != self.run.index.blocks[block].checksum {
                return Err(build_spill_corruption_error());
            }
            (self.extent.end, self.end) = (0, size);
        }
        if let Some(upper) = self.upper.as_deref().filter(|_| block >= self.first_boundary_block) {
            let mut offset_in_block = self.extent.end;
            while offset_in_block < self.end {
                let record = Record { bytes: &self.bytes, extent: Extent::decode(&self.bytes, offset_in_block) };
                if !record.is_group_less_than(upper) {
                    (self.end, self.blocks) = (offset_in_block, 0..0);
                }
                offset_in_block = record.extent.end;
            }
        }
        Ok(self.extent.end < self.end)
    }
}
