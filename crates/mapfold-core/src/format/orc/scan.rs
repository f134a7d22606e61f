//! Reads the rows of one stripe into blocks. The dictionaries of flat columns stay at the start of the block's text.

use std::ops::Range;

use super::arrays::ArrayImporter;
use super::compression::Compression;
use super::file::{OrcFile, call_guarded};
use super::flat::FlatDecoder;
use super::general::GeneralDecoder;
use super::proto::TypeKind;
use super::row_index::RowGroups;
use super::stripe::{ReadMode, StripeLayout, StripeSource};
use super::tail::FileMetadata;
use super::times::TimestampConverter;
use crate::block::{Block, Cell, StableText};
use crate::error::fail_at;
use crate::format::ROW_LIMIT;
use crate::format::arrow::{BlockConverter, MAX_BLOCK_BYTES, measure_columns};
use crate::message::quote_value;
use crate::{Result, fail};

/// The size of a nested row is unknown until it is decoded, so batches start at this length and then double.
const FIRST_BATCH_LEN: usize = 8;
/// The copies of a batch's text that exist while it is converted: in the stream, in an array and in the block.
const BATCH_COPY_COUNT: usize = 3;

/// The file and the projection, shared by all morsels of one scan.
pub struct ScanPlan {
    pub file: OrcFile,
    metadata: FileMetadata,
    converter: BlockConverter,
    /// By column id.
    pub read_modes: Vec<ReadMode>,
    /// The ascending indexes of the projected top-level columns that are flat, and of the others.
    flat_indexes: Vec<usize>,
    general_indexes: Vec<usize>,
}

/// The decoders of one stripe.
struct StripeScan<'a> {
    plan: &'a ScanPlan,
    source: &'a StripeSource<'a>,
    importer: &'a ArrayImporter,
    /// One for each of [`ScanPlan::flat_indexes`].
    flat_decoders: Vec<FlatDecoder<'a>>,
    /// The latest batch of each of `flat_decoders`, and whether it has conversion errors.
    flat_batches: Vec<(Vec<Cell>, bool)>,
    general_decoder: GeneralDecoder<'a>,
    stable_text: StableText,
    /// The maximum length of the next batch.
    batch_len: usize,
}

impl ScanPlan {
    pub fn new(file: OrcFile, metadata: FileMetadata, converter: BlockConverter) -> ScanPlan {
        let mut read_modes = vec![ReadMode::Skipped; metadata.types.len()];
        for column in converter.root_indexes.iter().map(|&index| &metadata.columns[index]) {
            let read_mode = if column.is_flat() { ReadMode::Streamed } else { ReadMode::Loaded };
            read_modes[column.id..column.end_id].fill(read_mode);
        }
        let (flat_indexes, general_indexes) =
            converter.root_indexes.iter().partition(|&&index| metadata.columns[index].is_flat());
        ScanPlan { file, metadata, converter, read_modes, flat_indexes, general_indexes }
    }

    fn create_importer(&self, layout: &StripeLayout) -> Result<ArrayImporter> {
        let (conventions, zone_name) = (self.metadata.time_conventions, layout.time_zone.as_str());
        let has_wall_clocks = (self.metadata.types.iter().zip(&self.read_modes))
            .any(|(declared, &mode)| mode != ReadMode::Skipped && declared.kind == TypeKind::Timestamp as i32);
        let zone = Some(if has_wall_clocks { zone_name } else { "" });
        let converters = TimestampConverter::new(zone, conventions).zip(TimestampConverter::new(None, conventions));
        let Some((wall_clock_converter, instant_converter)) = converters else {
            let zone_name = quote_value(zone_name.as_bytes());
            fail!("{}: its timestamps are in the unknown time zone {zone_name}; write it in UTC", self.file.path);
        };
        Ok(ArrayImporter { conventions, wall_clock_converter, instant_converter })
    }

    /// Reads the stripe that has `layout` and the 0-based `rows` of the file.
    pub fn read_stripe(
        &self,
        layout: &StripeLayout,
        rows: Range<u64>,
        block: &mut Block,
        on_block: &mut dyn FnMut(&mut Block) -> Result<()>,
    ) -> Result<()> {
        let (source, importer) = (StripeSource::open(&self.file, layout)?, self.create_importer(layout)?);
        let row_groups = RowGroups { source: &source, metadata: &self.metadata, row_count: rows.end - rows.start };
        let conjuncts = self.converter.iter_root_conjuncts();
        let conjuncts = conjuncts.map(|(conjunct, index)| (conjunct.clone(), &self.metadata.columns[index]));
        let selected_ranges = row_groups.select_rows(&Vec::from_iter(conjuncts))?;
        let Some(last_range) = selected_ranges.last() else { return Ok(()) };
        let mut scan = StripeScan::open(self, &source, &importer, block)?;
        let positions = if last_range.start > 0 { scan.read_positions(&row_groups, &selected_ranges)? } else { None };
        let Some(positions) = positions else {
            return scan.read_rows(rows.start..rows.start + last_range.end, block, on_block);
        };
        let mut positions: Vec<_> = positions.iter().map(|positions| positions.iter()).collect();
        for range in selected_ranges {
            if range.start > 0 {
                let mut decoders = scan.flat_decoders.iter_mut().zip(&mut positions);
                decoders.try_for_each(|(decoder, positions)| decoder.seek(positions))?;
            }
            scan.read_rows(rows.start + range.start..rows.start + range.end, block, on_block)?;
        }
        Ok(())
    }
}

impl<'a> StripeScan<'a> {
    fn open(
        plan: &'a ScanPlan,
        source: &'a StripeSource<'a>,
        importer: &'a ArrayImporter,
        block: &mut Block,
    ) -> Result<StripeScan<'a>> {
        block.reset(0);
        let converter = &mut plan.converter.create_array_converter(&mut block.text);
        let open_flat = |&index: &usize| FlatDecoder::open(&plan.metadata.columns[index], source, importer, converter);
        Ok(StripeScan {
            plan,
            source,
            importer,
            flat_decoders: plan.flat_indexes.iter().map(open_flat).collect::<Result<_>>()?,
            flat_batches: vec![Default::default(); plan.flat_indexes.len()],
            general_decoder: GeneralDecoder::open(source, &plan.metadata, &plan.general_indexes)?,
            stable_text: StableText::create(block.text.len()),
            batch_len: FIRST_BATCH_LEN,
        })
    }

    /// Returns for each flat column the concatenated positions of the starts of `ranges`, or `None` unless every decoder
    /// can seek. Row 0 is omitted, since some writers give it no positions.
    fn read_positions(&self, row_groups: &RowGroups, ranges: &[Range<u64>]) -> Result<Option<Vec<Vec<u64>>>> {
        let ScanPlan { file, metadata, flat_indexes, general_indexes, .. } = self.plan;
        if !general_indexes.is_empty() {
            return Ok(None);
        }
        let stream_position_count = if file.compression == Compression::None { 1 } else { 2 };
        let read_column = |(decoder, &index): (&FlatDecoder, &usize)| {
            let Some(entries) = row_groups.read_index(metadata.columns[index].id)? else { return Ok(None) };
            let mut positions = Vec::new();
            for range in ranges.iter().filter(|range| range.start > 0) {
                let entry = &entries[(range.start / metadata.row_index_stride) as usize];
                if entry.positions.len() != decoder.count_positions(stream_position_count) {
                    return Ok(None);
                }
                positions.extend(&entry.positions);
            }
            Ok(Some(positions))
        };
        self.flat_decoders.iter().zip(flat_indexes).map(read_column).collect()
    }

    /// Reads the next rows, which are the 0-based `rows` of the file.
    fn read_rows(
        &mut self,
        mut rows: Range<u64>,
        block: &mut Block,
        on_block: &mut dyn FnMut(&mut Block) -> Result<()>,
    ) -> Result<()> {
        while !rows.is_empty() {
            let row_count = self.plan_batch(&rows)?;
            let size = self.fill_block(rows.start, row_count, block)?;
            block.stable_text = self.stable_text;
            let result = on_block(block);
            block.stable_text = StableText::default();
            result?;
            rows.start += row_count as u64;
            self.batch_len = (row_count * MAX_BLOCK_BYTES / size.max(1)).clamp(1, 2 * row_count);
        }
        Ok(())
    }

    /// Returns the length of the next batch of `rows`. Flat values are measured first, so that no declared length is
    /// allocated unchecked.
    fn plan_batch(&mut self, rows: &Range<u64>) -> Result<usize> {
        let max_row_count = self.batch_len.min(self.plan.converter.max_block_rows());
        let mut row_count = (max_row_count as u64).min(rows.end - rows.start) as usize;
        loop {
            match self.flat_decoders.iter_mut().map(|decoder| decoder.measure_rows(row_count)).sum::<Result<usize>>()? {
                ..=MAX_BLOCK_BYTES => return Ok(row_count),
                _ if row_count > 1 => row_count /= 2,
                size if size > ROW_LIMIT => {
                    fail_at!(
                        self.plan.file.path,
                        rows.start + 1,
                        "the row is over the limit of {} MiB",
                        ROW_LIMIT >> 20
                    )
                }
                size => return self.source.reserve_memory(self.stable_text.len + BATCH_COPY_COUNT * size).map(|()| 1),
            }
        }
    }

    /// Replaces the rows of `block` with the next `row_count` rows. Returns the size of the columns that are not flat.
    fn fill_block(&mut self, rows_before: u64, row_count: usize, block: &mut Block) -> Result<usize> {
        let ScanPlan { file, converter, flat_indexes, general_indexes, .. } = self.plan;
        block.text.truncate(self.stable_text.len);
        for (decoder, (cells, has_errors)) in self.flat_decoders.iter_mut().zip(&mut self.flat_batches) {
            let mut array_converter = converter.create_array_converter(&mut block.text);
            cells.clear();
            decoder.read_cells(row_count, &mut array_converter, cells)?;
            *has_errors = array_converter.has_errors;
        }
        let arrays = self.general_decoder.read_arrays(row_count, self.importer)?;
        call_guarded(&file.path, || {
            converter.fill_columns(rows_before, row_count, block, &|path, array_converter, out| {
                if let Ok(position) = general_indexes.binary_search(&path.root_index) {
                    return path.extract_cells(&arrays[position], array_converter, out);
                }
                let position = flat_indexes.partition_point(|&index| index < path.root_index);
                let (cells, has_errors) = &self.flat_batches[position];
                out.extend_from_slice(cells);
                array_converter.has_errors = *has_errors;
            });
            Ok(measure_columns(&arrays, 0..row_count))
        })
    }
}
