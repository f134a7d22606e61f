//! The rows of a join's input in input order, with their key words.
//!
//! They are written to a shuffle, except that a job in one process keeps them in pages while memory lasts. A table then
//! indexes those pages in place.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::chunk::{Chunk, ChunkBuilder, MAX_CHUNK_SIZE, get_chunk_position};
use super::pages::ChunkPages;
use super::statistics::RowStatistics;
use crate::Result;
use crate::block::Block;
use crate::buffer::Buffer;
use crate::executor::{Job, TaskContext};
use crate::operators::pipeline::Pipeline;
use crate::runtime::memory::Reservation;
use crate::runtime::staging::{decode, encode};
use crate::spill::{Shuffle, Sorter};
use crate::sync::lock;

pub(super) struct RowStore {
    pub statistics: RowStatistics,
    /// Holds the chunks, keyed by position, unless `pages` does.
    pub shuffle: Shuffle,
    pages: Option<Arc<ChunkPages>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum StoreTarget {
    Shuffle,
    /// The caller must reserve memory for the rows after the stage, or else call [`RowStore::spill`].
    Memory,
}

fn emit_pages(pages: &ChunkPages, sorter: &mut Sorter) -> Result<()> {
    pages.locations.iter().try_for_each(|location| pages.get_chunk(location).emit(&[], location.position, sorter))
}

impl RowStore {
    /// Runs the stage `name`, which calls `write_block` for each block of `input`.
    pub fn fill(
        job: &Job,
        input: &Pipeline,
        name: &str,
        target: StoreTarget,
        write_block: impl Fn(&mut Block, &mut TaskContext, &mut StoreWriter) -> Result<()> + Sync,
    ) -> Result<RowStore> {
        let (shuffle, task_statistics, task_pages) =
            (job.create_shuffle(), job.create_shuffle(), Mutex::new(Vec::new()));
        let uses_shuffle = AtomicBool::new(target == StoreTarget::Shuffle || job.is_on_cluster());
        // A sorter fills while the pages hold all the shared memory, which reduces `task_memory` to 40%.
        let (max_page_size, sorter_memory) = (job.task_memory() / 8, (job.task_memory() / 3).min(8 << 20));
        input.run(job, name, |task| {
            let mut writer = StoreWriter {
                job,
                builder: ChunkBuilder::default(),
                statistics: RowStatistics::default(),
                pages: ChunkPages::default(),
                reservations: Vec::new(),
                max_page_size,
                uses_shuffle: &uses_shuffle,
                sorter: shuffle.create_sorter(sorter_memory),
            };
            task.for_each_block(|block, context| write_block(block, context, &mut writer))?;
            let mut statistics_sorter = task_statistics.create_sorter(0);
            statistics_sorter.push(&[], 0, &encode(&writer.statistics)?)?;
            lock(&task_pages).push((writer.pages, writer.reservations));
            statistics_sorter.finish().and(writer.sorter.finish())
        })?;
        let statistics = job.once("read the statistics of a join's input", || merge_statistics(&task_statistics))?;
        let pages = ChunkPages::merge(lock(&task_pages).drain(..).map(|(pages, _)| pages).collect());
        let mut store = RowStore { statistics, shuffle, pages: Some(Arc::new(pages)) };
        if uses_shuffle.into_inner() {
            store.spill(job)?;
        }
        Ok(store)
    }

    /// Moves the rows that are in pages to the shuffle.
    pub fn spill(&mut self, job: &Job) -> Result<()> {
        let _scope = job.scope().enter();
        let mut sorter = self.shuffle.create_sorter(job.task_memory().min(2 << 20));
        self.pages.take().map_or(Ok(()), |pages| emit_pages(&pages, &mut sorter))?;
        sorter.finish()
    }

    /// Returns all rows in pages.
    pub fn load_pages(&self) -> Result<Arc<ChunkPages>> {
        if let Some(pages) = &self.pages {
            return Ok(pages.clone());
        }
        let (mut pages, mut merge) = (ChunkPages::default(), self.shuffle.merge()?);
        while let Some(record) = merge.next_record()? {
            pages.push(get_chunk_position(record), Chunk::from_record(record), self.statistics.byte_count);
        }
        Ok(Arc::new(pages))
    }

    pub fn for_each_chunk(&self, mut on_chunk: impl FnMut(Chunk)) -> Result<()> {
        self.pages.iter().flat_map(|pages| pages.iter_chunks()).for_each(&mut on_chunk);
        let mut merge = self.shuffle.merge()?;
        while let Some(record) = merge.next_record()? {
            on_chunk(Chunk::from_record(record));
        }
        Ok(())
    }
}

fn merge_statistics(shuffle: &Shuffle) -> Result<RowStatistics> {
    let (mut statistics, mut merge) = (RowStatistics::default(), shuffle.merge()?);
    while let Some(record) = merge.next_record()? {
        statistics = statistics.merge(decode(record.value())?);
    }
    Ok(statistics)
}

/// Adds the rows of one task to a store.
pub(super) struct StoreWriter<'a> {
    job: &'a Job,
    builder: ChunkBuilder,
    statistics: RowStatistics,
    pages: ChunkPages,
    reservations: Vec<Reservation>,
    max_page_size: usize,
    /// Set by the first task that cannot reserve a page.
    uses_shuffle: &'a AtomicBool,
    sorter: Sorter<'a>,
}

impl StoreWriter<'_> {
    /// Stores `rows`, which are the indexes and key words of rows of the block at `position`. `write_row` appends the
    /// row with a given index.
    #[inline(always)]
    pub fn write_rows(
        &mut self,
        position: u64,
        rows: impl Iterator<Item = (usize, u64)>,
        write_row: impl Fn(usize, &mut Buffer),
    ) -> Result<()> {
        let mut chunk_position = position;
        for (row, word) in rows {
            self.builder.push_row(word, |out| write_row(row, out));
            if self.builder.byte_count() >= MAX_CHUNK_SIZE {
                self.flush_chunk(std::mem::replace(&mut chunk_position, position + row as u64 + 1))?;
            }
        }
        if self.builder.row_count() > 0 { self.flush_chunk(chunk_position) } else { Ok(()) }
    }

    fn flush_chunk(&mut self, position: u64) -> Result<()> {
        let chunk = self.builder.as_chunk();
        self.statistics.add_chunk(chunk);
        if !self.uses_shuffle.load(Relaxed)
            && let Some(size) = self.pages.find_next_page_size(chunk, self.max_page_size)
        {
            match self.job.reserve_side_data(size) {
                Some(reservation) => self.reservations.push(reservation),
                None => self.uses_shuffle.store(true, Relaxed),
            }
        }
        if self.uses_shuffle.load(Relaxed) {
            emit_pages(&std::mem::take(&mut self.pages), &mut self.sorter)?;
            self.reservations.clear();
            chunk.emit(&[], position, &mut self.sorter)?;
        } else {
            self.pages.push(position, chunk, self.max_page_size);
        }
        self.builder.clear(8 * MAX_CHUNK_SIZE);
        Ok(())
    }
}
