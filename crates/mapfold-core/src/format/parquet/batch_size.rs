//! Chooses the number of rows in each batch of a row group. It depends only on the file and the projection.
//!
//! The footer gives the average size of a row. That understates a batch if long values are clustered, or if the Arrow
//! reader expands dictionary entries or shared prefixes. Where that is possible, the pages are inspected too.

use parquet::basic::{Encoding, Type as Physical};
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;

use super::lazy_dictionary::LARGE_PAGE_BYTES;
use super::pages::ValidatingPageReader;
use super::plan::{RowGroup, ScanPlan};
use super::source::call_guarded;
use crate::format::{ROW_LIMIT, ReaderMemory};
use crate::{Result, fail};

/// No power of two, since copies between columns that are a multiple of 4 KiB apart are slow on some CPUs.
pub(super) const MAX_BLOCK_ROWS: usize = 2000;
/// A batch is split into blocks whose values have about this many bytes, counting each use of a dictionary entry.
pub(super) const MAX_BLOCK_VALUE_BYTES: usize = 1 << 20;
/// The approximate size of a batch in bytes, on average and in the worst case.
const TARGET_BATCH_BYTES: u64 = 512 << 10;
const MAX_BATCH_BYTES: u64 = 2 << 20;
/// A filtered batch may have the rows of this many blocks, which amortizes the per-block overhead of its selected rows.
const FILTERED_BATCH_FACTOR: usize = 4;
/// Page headers are not inspected if the byte arrays of a row group total less than this.
const MIN_INSPECTED_BYTES: u64 = 8 << 20;
/// Values that expand to less than this multiple of their encoded size are treated like plain ones.
const MAX_IGNORED_EXPANSION: u64 = 4;

pub(super) fn compute_batch_len(plan: &ScanPlan, group: &RowGroup) -> Result<usize> {
    // Every value takes a slot, even a null.
    let count_slot_bytes = |chunk: &ColumnChunkMetaData| {
        let value_count = group.row_count.max(chunk.num_values() as u64);
        value_count.saturating_mul(chunk.column_descr().type_length().max(8) as u64)
    };
    let count_chunk_bytes = |chunk: &ColumnChunkMetaData| {
        let data_bytes = chunk.uncompressed_size().max(chunk.unencoded_byte_array_data_bytes().unwrap_or(0));
        count_slot_bytes(chunk).max(data_bytes as u64)
    };
    let compute_row_bytes = |count_bytes: &dyn Fn(&ColumnChunkMetaData) -> u64| {
        plan.iter_chunks(group).map(count_bytes).fold(0, u64::saturating_add) / group.row_count
    };
    if compute_row_bytes(&count_slot_bytes) > ROW_LIMIT as u64 {
        let (path, limit_mib) = (&plan.path, ROW_LIMIT >> 20);
        fail!("{path}: its footer declares rows larger than the limit of {limit_mib} MiB (is the file damaged?)");
    }
    let byte_array_chunks = plan.iter_chunks(group).filter(|chunk| chunk.column_type() == Physical::BYTE_ARRAY);
    let byte_array_size = byte_array_chunks.map(|chunk| chunk.uncompressed_size() as u64).fold(0, u64::saturating_add);
    let has_bounded_rows =
        plan.columns.iter().flatten().all(|column| column.plain_type.is_some()) && byte_array_size <= MAX_BATCH_BYTES;
    let max_row_count =
        MAX_BLOCK_ROWS * if has_bounded_rows && !plan.conjuncts.is_empty() { FILTERED_BATCH_FACTOR } else { 1 };
    let batch_len = (TARGET_BATCH_BYTES / compute_row_bytes(&count_chunk_bytes).max(1))
        .min(MAX_BATCH_BYTES / estimate_max_row_bytes(plan, group, byte_array_size)?.max(1))
        .clamp(1, max_row_count as u64);
    // A multiple of eight keeps bit-packed values aligned.
    Ok(if batch_len < 8 { batch_len } else { batch_len / 8 * 8 } as usize)
}

/// Estimates the size of the byte arrays in each row of the largest batch. `total_size` is the uncompressed size of
/// their chunks.
fn estimate_max_row_bytes(plan: &ScanPlan, group: &RowGroup, total_size: u64) -> Result<u64> {
    let mut row_bytes = 0u64;
    for column in plan.columns.iter().flatten() {
        for leaf_index in column.path.leaf_range.clone() {
            let chunk = group.metadata.columns().get(leaf_index);
            let Some(chunk) = chunk.filter(|chunk| chunk.column_type() == Physical::BYTE_ARRAY) else { continue };
            let has_encoding = |encoding| chunk.encodings().any(|other| other == encoding);
            let size = chunk.uncompressed_size() as u64;
            let is_compact = chunk.unencoded_byte_array_data_bytes().is_some_and(|expanded_size| {
                expanded_size as u64 <= size.saturating_mul(MAX_IGNORED_EXPANSION).max(MAX_BATCH_BYTES)
            });
            let has_prefixes = !is_compact && has_encoding(Encoding::DELTA_BYTE_ARRAY);
            let uses_arrow_reader = column.plain_type.is_none()
                || has_encoding(Encoding::DELTA_BYTE_ARRAY)
                || has_encoding(Encoding::DELTA_LENGTH_BYTE_ARRAY);
            let inspection = PageInspection {
                min_dictionary_bytes: match (is_compact, uses_arrow_reader) {
                    (true, _) => u64::MAX,
                    (false, true) => 0,
                    (false, false) => LARGE_PAGE_BYTES,
                },
                // In a remote file, each header would cost a request.
                reads_headers: has_prefixes
                    || total_size >= MIN_INSPECTED_BYTES && size >= TARGET_BATCH_BYTES && !plan.file.is_remote(),
                reads_prefixes: has_prefixes,
            };
            if inspection.min_dictionary_bytes == 0 || inspection.reads_headers {
                let value_bytes = inspection.inspect_chunk(plan, group, leaf_index)?;
                let values_per_row = (chunk.num_values() as u64).div_ceil(group.row_count);
                row_bytes = row_bytes.saturating_add(value_bytes.saturating_mul(values_per_row));
            }
        }
    }
    Ok(row_bytes)
}

/// The parts of a column chunk that are read to find its longest values.
struct PageInspection {
    /// A smaller dictionary is not read, because its entries are not copied for each row.
    min_dictionary_bytes: u64,
    reads_headers: bool,
    reads_prefixes: bool,
}

impl PageInspection {
    /// Returns the estimated size of each value where they are longest. Corrupt data only ends the inspection, since the
    /// scan reports it unless it skips those rows.
    fn inspect_chunk(&self, plan: &ScanPlan, group: &RowGroup, leaf_index: usize) -> Result<u64> {
        let (pages, mut value_bytes) = (plan.open_row_group(group), 0);
        let _ = call_guarded(&plan.path, || {
            Ok(self.inspect_pages(pages.open_pages(leaf_index)?, &plan.projection.memory, &mut value_bytes)?)
        });
        pages.source.check_io_error().map(|()| value_bytes)
    }

    fn inspect_pages(
        &self,
        mut pages: ValidatingPageReader,
        memory: &ReaderMemory,
        value_bytes: &mut u64,
    ) -> Result<(), ParquetError> {
        pages.peek_value_count()?;
        if pages.dictionary_size() >= self.min_dictionary_bytes {
            let _permit = memory.acquire_bytes(pages.dictionary_size() as usize);
            *value_bytes = pages.read_max_entry_len()?;
        }
        while self.reads_headers
            && let Some(value_count) = pages.peek_value_count()?
        {
            let average_len = pages.get_page_size() / value_count;
            let _permit = self.reads_prefixes.then(|| memory.acquire_bytes(pages.get_page_size() as usize));
            *value_bytes = (*value_bytes).max(average_len + pages.skip_page(self.reads_prefixes)?);
        }
        Ok(())
    }
}
