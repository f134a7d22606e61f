//! Reads a SequenceFile as rows with the columns `key` and `value`. A row's location is its record number.

use std::ops::Range;
use std::sync::Arc;

use super::frame_decoder::{FrameDecoder, RecordRanges};
use super::frame_reader::FrameReader;
use super::writable::Writable;
use crate::Result;
use crate::block::{Block, Cell};
use crate::format::typed::{Charset, decode_text_cell};
use crate::format::{Field, Morsel, MorselReader, ReadProjection, Reader, Split, SplitStatistics, resolve_column};
use crate::storage::Content;

const FIELD_NAMES: [&str; 2] = ["key", "value"];

/// Opens a SequenceFile. `charset` is the encoding of Text and BytesWritable contents.
pub fn open(content: Content, path: &str, charset: Charset) -> Result<Box<dyn Reader>> {
    let frame_reader = FrameReader::open(content, path)?;
    let writables = frame_reader.header.writables();
    let fields = [0, 1].map(|field_index| Field {
        storage_type: writables[field_index].datatype(),
        ..Field::new(FIELD_NAMES[field_index])
    });
    Ok(Box::new(SequenceFileReader { frame_reader, fields, charset }))
}

struct SequenceFileReader {
    frame_reader: FrameReader,
    fields: [Field; 2],
    charset: Charset,
}

impl Reader for SequenceFileReader {
    /// Text has no null, so a null is written as empty text. Empty bytes, such as a packed empty file, are a value.
    fn treats_empty_as_null(&self) -> bool {
        !self.frame_reader.header.writables().contains(&Writable::Bytes)
    }

    fn uses_null_literal(&self) -> bool {
        true
    }

    fn fields(&self) -> &[Field] {
        &self.fields
    }

    fn is_splittable(&self) -> bool {
        self.frame_reader.is_splittable()
    }

    fn compute_split_statistics(&self, byte_range: Range<u64>) -> Result<SplitStatistics> {
        Ok(SplitStatistics {
            line_count: self.frame_reader.open_split(byte_range)?.count_records()?,
            ..SplitStatistics::default()
        })
    }

    fn into_morsels(
        self: Box<Self>,
        projection: &ReadProjection,
        split: Option<Split>,
        morsel_size: usize,
    ) -> Result<Box<dyn MorselReader>> {
        let SequenceFileReader { frame_reader: mut frames, fields, charset } = *self;
        let path = frames.source.path.clone();
        let field_indexes =
            projection.columns.iter().map(|column| resolve_column(&fields, column, &path)).collect::<Result<_>>()?;
        if let Some(split) = split {
            frames = frames.open_split(split.bytes)?;
            frames.record_count = split.lines_before;
        }
        let plan = ScanPlan {
            writables: frames.header.writables(),
            field_indexes,
            column_count: projection.column_count(),
            charset,
            path,
        };
        Ok(Box::new(FrameMorselReader { frame_reader: frames, plan: Arc::new(plan), morsel_size }))
    }
}

struct ScanPlan {
    writables: [Writable; 2],
    /// For each projected column, 0 for the key or 1 for the value.
    field_indexes: Vec<usize>,
    column_count: usize,
    charset: Charset,
    path: Arc<str>,
}

impl ScanPlan {
    /// Converts `records` to the rows of `block`. `records_before` is the number of preceding records in the file.
    fn fill_block(&self, records: &[RecordRanges], records_before: u64, block: &mut Block) -> Result<()> {
        block.clear_rows(self.column_count);
        block.locations.extend((records_before + 1..).take(records.len()));
        for (column, &field_index) in self.field_indexes.iter().enumerate() {
            let writable = self.writables[field_index];
            let charset = self.charset.filter(|_| matches!(writable, Writable::Text | Writable::Bytes));
            for (row, record) in records.iter().enumerate() {
                let Some(mut cell) = writable.to_cell(record[field_index].clone(), &mut block.text) else {
                    let description =
                        format!("its {} is not a valid {}", FIELD_NAMES[field_index], writable.class_name());
                    return Err(super::corrupt_file_error(
                        &self.path,
                        format_args!("at record {}", block.locations[row]),
                        &description,
                    ));
                };
                if charset.is_some() {
                    cell = decode_text_cell(cell, charset, &mut block.text).unwrap_or_else(|reason| {
                        block.reject_row(row, format!("the {} {reason}", FIELD_NAMES[field_index]));
                        Cell::NULL
                    });
                }
                block.columns[column].push(cell);
            }
        }
        block.columns.iter_mut().for_each(|cells| cells.resize(records.len(), Cell::NULL));
        Ok(())
    }
}

struct FrameMorselReader {
    frame_reader: FrameReader,
    plan: Arc<ScanPlan>,
    morsel_size: usize,
}

impl MorselReader for FrameMorselReader {
    fn next_morsel(&mut self, block: &mut Block) -> Result<Option<Box<dyn Morsel>>> {
        let start = self.frame_reader.source.offset;
        let frame_decoder = FrameDecoder::read_from(&mut self.frame_reader, self.morsel_size, &mut block.text)?;
        let size = self.frame_reader.source.offset - start;
        Ok(frame_decoder
            .map(|frame_decoder| Box::new(FrameMorsel { frame_decoder, plan: self.plan.clone(), size }) as _))
    }
}

struct FrameMorsel {
    frame_decoder: FrameDecoder,
    plan: Arc<ScanPlan>,
    size: u64,
}

impl Morsel for FrameMorsel {
    fn size(&self) -> u64 {
        self.size
    }

    fn read(mut self: Box<Self>, block: &mut Block, on_block: &mut dyn FnMut(&mut Block) -> Result<()>) -> Result<()> {
        let mut records = Vec::new();
        loop {
            let records_before = self.frame_decoder.record_count;
            self.frame_decoder.decode_batch(&mut block.text, &mut records)?;
            if records.is_empty() {
                return Ok(());
            }
            self.plan.fill_block(&records, records_before, block)?;
            on_block(block)?;
        }
    }
}
