//! Packs the rows of a block as the values of shuffle records, and unpacks them into blocks again.

use std::ops::Range;

use super::pipeline::{BlockConsumer, Pipeline};
use crate::Result;
use crate::block::{Block, Cell, packed};
use crate::buffer::Buffer;
use crate::executor::{BadRows, Job, RowLocation, TaskContext};
use crate::plan::ColumnId;
use crate::plan::bound::Payload;
use crate::spill::{FixedKeys, Merge, Record, Sorter};

/// The number of rows for which buffer space is reserved at once.
const BATCH_LEN: usize = 64;

/// A packed row is its location and its original text, where they are retained, and then a packed cell for each column.
#[derive(Clone)]
pub(super) struct RowCodec {
    pub columns: Vec<ColumnId>,
    pub has_locations: bool,
    has_raw_rows: bool,
    width: usize,
}

impl RowCodec {
    /// Returns the codec for the `payload` of the rows of `pipeline`. Columns that a join has deferred are represented by
    /// the index of their row, and stay deferred.
    pub fn new(job: &Job, pipeline: &mut Pipeline, payload: &Payload) -> RowCodec {
        let mut columns = payload.columns.clone();
        pipeline.deferred_joins.retain(|join| {
            let is_used = columns.extract_if(.., |id| join.provides_column(*id)).count() > 0;
            columns.extend(is_used.then(|| join.match_column()));
            is_used
        });
        RowCodec::from_columns(job, columns, payload.has_locations, pipeline.layout.width)
    }

    /// Returns the codec for exactly these `columns` of blocks that have `width` columns.
    pub fn from_columns(job: &Job, columns: Vec<ColumnId>, has_locations: bool, width: usize) -> RowCodec {
        let has_raw_rows = has_locations && matches!(job.settings().bad_rows, BadRows::Reject { .. });
        RowCodec { columns, has_locations, has_raw_rows, width }
    }

    pub fn reset_block(&self, block: &mut Block) {
        block.reset(self.width);
    }

    #[inline(always)]
    pub fn pack_row(&self, block: &Block, row: usize, out: &mut Buffer) {
        if self.has_locations {
            let raw_row = block.raw_rows.get(row).copied().unwrap_or(Cell::NULL);
            self.pack_location(RowLocation(block.locations[row]), raw_row, &block.text, out);
        }
        for &id in &self.columns {
            packed::pack_cell(block.columns[id][row], &block.text, out);
        }
    }

    /// Adds each row of `block` to `sorter`. Its key is that in `fixed_keys` if there are any, and in any case what
    /// `write_key` appends for the row. `write_key` returns the length of the group key.
    #[inline(always)]
    pub fn emit_rows(
        &self,
        block: &Block,
        fixed_keys: Option<&FixedKeys>,
        write_key: impl Fn(usize, &mut Buffer) -> usize,
        sorter: &mut Sorter,
    ) -> Result<()> {
        let columns = self.get_columns(block);
        for mut rows in split_batches(block.row_count()) {
            match fixed_keys.and_then(|keys| Some((keys, self.compute_batch_size(&columns, &rows)?))) {
                Some((keys, size)) => self.emit_batch(block, &columns, keys, rows, size, sorter)?,
                None => rows
                    .try_for_each(|row| sorter.emit(|out| write_key(row, out), |out| self.pack_row(block, row, out)))?,
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn emit_batch(
        &self,
        block: &Block,
        columns: &[&[Cell]],
        keys: &FixedKeys,
        rows: Range<usize>,
        max_size: usize,
        sorter: &mut Sorter,
    ) -> Result<()> {
        sorter.emit_batch(keys, rows, max_size, |row, target| self.write_row(block, columns, row, target))
    }

    /// Adds the rows of `block` to `sorter` in order, as a few records that [`RowCodec::read_batches`] reads.
    pub fn emit_batches(&self, block: &Block, sorter: &mut Sorter) -> Result<()> {
        let columns = self.get_columns(block);
        split_batches(block.row_count()).try_for_each(|rows| {
            let Some(max_size) = self.compute_batch_size(&columns, &rows) else {
                return rows.clone().try_for_each(|row| {
                    emit_row_range(block, row..row + 1, sorter, |out| self.pack_row(block, row, out))
                });
            };
            emit_row_range(block, rows.clone(), sorter, |out| {
                let (target, mut size) = (out.reserve_spare(max_size), 0);
                for row in rows {
                    size += self.write_row(block, &columns, row, &mut target[size..]);
                }
                out.advance(size);
            })
        })
    }

    fn get_columns<'a>(&self, block: &'a Block) -> Vec<&'a [Cell]> {
        self.columns.iter().map(|&id| block.columns[id].as_slice()).collect()
    }

    /// Returns an upper bound on the size of the packed `rows`, or `None` if they must be packed one by one.
    #[inline(always)]
    fn compute_batch_size(&self, columns: &[&[Cell]], rows: &Range<usize>) -> Option<usize> {
        let compute_size = |cells: &&[Cell]| cells[rows.clone()].iter().copied().map(packed::compute_max_size).sum();
        let size = size_of::<RowLocation>() * rows.len() + columns.iter().map::<usize, _>(compute_size).sum::<usize>();
        (size <= Sorter::MAX_BATCH_SIZE && !self.has_raw_rows).then_some(size)
    }

    /// Like [`RowCodec::pack_row`] for a row of a batch, but writes to the start of `target`, and returns the size.
    #[inline(always)]
    fn write_row(&self, block: &Block, columns: &[&[Cell]], row: usize, target: &mut [u8]) -> usize {
        let mut size = 0;
        if self.has_locations {
            size = size_of::<RowLocation>();
            target[..size].copy_from_slice(&block.locations[row].to_le_bytes());
        }
        for cells in columns {
            size += packed::write_cell(cells[row], block.text.padded(), &mut target[size..]);
        }
        size
    }

    /// Appends what precedes the columns of a row that has a location.
    pub fn pack_location(&self, location: RowLocation, raw_row: Cell, text: &Buffer, out: &mut Buffer) {
        out.append(&location.0.to_le_bytes());
        if self.has_raw_rows {
            packed::pack_cell(raw_row, text, out);
        }
    }

    /// Adds to `block` the packed row at `*offset` in its text, and advances `offset` past it.
    #[inline(always)]
    pub fn unpack_row(&self, block: &mut Block, offset: &mut usize) {
        let mut location = RowLocation::RESULT.0;
        if self.has_locations {
            (location, *offset) = (block.text.load_u64(*offset), *offset + 8);
            block.raw_rows.extend(self.has_raw_rows.then(|| packed::unpack_cell(&block.text, offset)));
        }
        block.locations.push(location);
        for &id in &self.columns {
            block.columns[id].push(packed::unpack_cell(&block.text, offset));
        }
    }

    /// Returns a reader of the rows in the morsel of `merge`.
    pub fn create_reader<'a>(&'a self, block: &'a mut Block, merge: &Merge) -> RowReader<'a> {
        block.reset(self.width);
        block.position = merge.position;
        RowReader { codec: self, block }
    }

    /// Passes all rows in `merge` to `consumer`. `block` is scratch space.
    pub fn read_all(
        &self,
        merge: &mut Merge,
        block: &mut Block,
        context: &mut TaskContext,
        consumer: BlockConsumer,
    ) -> Result<()> {
        let mut reader = self.create_reader(block, merge);
        while let Some(record) = merge.next_record()? {
            reader.push_record(record, context, consumer)?;
        }
        reader.flush(context, consumer)
    }

    /// Like [`RowCodec::read_all`], for the records of [`RowCodec::emit_batches`].
    pub fn read_batches(
        &self,
        merge: &mut Merge,
        block: &mut Block,
        context: &mut TaskContext,
        consumer: BlockConsumer,
    ) -> Result<()> {
        let mut reader = self.create_reader(block, merge);
        while let Some(record) = merge.next_record()? {
            let mut offset = reader.block.text.len();
            record.append_value(&mut reader.block.text);
            for _ in 0..record.subkey()[0] {
                self.unpack_row(reader.block, &mut offset);
            }
            if reader.block.is_full() {
                reader.flush(context, consumer)?;
            }
        }
        reader.flush(context, consumer)
    }
}

fn split_batches(row_count: usize) -> impl Iterator<Item = Range<usize>> {
    (0..row_count).step_by(BATCH_LEN).map(move |start| start..row_count.min(start + BATCH_LEN))
}

/// Adds one record for `rows` of `block`. Its group key is their position, and its subkey is their count.
#[inline(always)]
fn emit_row_range(
    block: &Block,
    rows: Range<usize>,
    sorter: &mut Sorter,
    write_rows: impl FnOnce(&mut Buffer),
) -> Result<()> {
    let write_key = |out: &mut Buffer| {
        out.append(&block.get_position(rows.start).to_be_bytes());
        out.push(rows.len() as u8);
        size_of::<u64>()
    };
    sorter.emit(write_key, write_rows)
}

/// Collects unpacked rows in a block, and passes it on whenever it is full.
pub(super) struct RowReader<'a> {
    codec: &'a RowCodec,
    block: &'a mut Block,
}

impl RowReader<'_> {
    #[inline(always)]
    pub fn push_record(&mut self, record: Record, context: &mut TaskContext, consumer: BlockConsumer) -> Result<()> {
        self.push_row(|text| record.append_value(text), context, consumer)
    }

    /// Adds the packed row that `append_row` appends.
    #[inline(always)]
    pub fn push_row(
        &mut self,
        append_row: impl FnOnce(&mut Buffer),
        context: &mut TaskContext,
        consumer: BlockConsumer,
    ) -> Result<()> {
        let mut offset = self.block.text.len();
        append_row(&mut self.block.text);
        self.codec.unpack_row(self.block, &mut offset);
        if self.block.is_full() { self.flush(context, consumer) } else { Ok(()) }
    }

    pub fn flush(&mut self, context: &mut TaskContext, consumer: BlockConsumer) -> Result<()> {
        let result = consumer(self.block, context);
        self.block.reset(self.codec.width);
        // Rows after a bad one must not be read.
        result.and_then(|()| context.take_row_error())
    }
}
