//! Converts decoded Arrow arrays to blocks, for the readers of Arrow, Avro and ORC.

use arrow_array::{ArrayRef, RecordBatch, new_empty_array};
use arrow_schema::{ArrowError, DataType, FieldRef};

use super::normalize::normalize_array;
use super::size::measure_columns;
use crate::block::{Block, Cell, Kind};
use crate::buffer::Buffer;
use crate::format::parquet::{ArrayConverter, BoundColumn, ColumnPath, bind_columns, reject_invalid_rows, widen_cells};
use crate::format::typed::{Charset, JSON_EXTENSION};
use crate::format::{Field, PushedConjunct, ROW_LIMIT, ReadProjection};
use crate::unwind::catch_panic;
use crate::{Error, Result};

/// The maximum row and cell counts of a block, and its approximate maximum size in bytes.
const MAX_BLOCK_ROWS: usize = 4096;
const MAX_BLOCK_CELLS: usize = 64 << 10;
pub const MAX_BLOCK_BYTES: usize = 1 << 20;
/// A row that expands to more than this is not converted. Only values that take no space in the file get that far.
const MAX_ROW_BYTES: usize = 16 * ROW_LIMIT;

/// Returns the column for an Arrow `field`. Its storage type is that of the normalized arrays.
pub fn convert_field(field: &FieldRef) -> Result<Field, ArrowError> {
    let datatype = normalize_array(&new_empty_array(field.data_type()))?.data_type().clone();
    let is_uuid = field.extension_type_name() == Some("arrow.uuid")
        || field.metadata().get("logicalType").is_some_and(|name| name == "uuid");
    let storage_type = match datatype {
        // The lists and objects of JSON Lines input have no storage type either.
        DataType::Utf8 if field.extension_type_name() == Some(JSON_EXTENSION) => None,
        DataType::FixedSizeBinary(16) if is_uuid => Some(DataType::Utf8),
        datatype => Some(datatype),
    };
    Ok(Field { storage_type, ..Field::new(field.name()) })
}

/// A projection that is bound to the schema of one file.
pub struct BlockConverter {
    projection: ReadProjection,
    /// One per projected column. `None` if only other files of the input have the column.
    columns: Vec<Option<BoundColumn>>,
    /// The indexes of the top-level columns to read, in ascending order.
    pub root_indexes: Vec<usize>,
    /// Whether each top-level column holds JSON text.
    is_json: Vec<bool>,
    charset: Charset,
}

impl BlockConverter {
    /// `fields` is the schema of the file at `path`, and `charset` the encoding of its binary columns.
    pub fn new(fields: &[Field], projection: &ReadProjection, path: &str, charset: Charset) -> Result<BlockConverter> {
        let columns = bind_columns(fields, projection, path)?;
        let mut root_indexes: Vec<_> = columns.iter().flatten().map(|column| column.path.root_index).collect();
        root_indexes.sort_unstable();
        root_indexes.dedup();
        let is_json = fields.iter().map(|field| field.storage_type.is_none()).collect();
        Ok(BlockConverter { projection: projection.clone(), columns, root_indexes, is_json, charset })
    }

    pub fn max_block_rows(&self) -> usize {
        (MAX_BLOCK_CELLS / self.columns.len().max(1)).clamp(1, MAX_BLOCK_ROWS)
    }

    pub fn create_array_converter<'a>(&self, text: &'a mut Buffer) -> ArrayConverter<'a> {
        ArrayConverter { text, charset: self.charset, has_errors: false }
    }

    /// Iterates over the pushed-down conjuncts that read one whole top-level column in its stored type, with its index.
    pub fn iter_root_conjuncts(&self) -> impl Iterator<Item = (&PushedConjunct, usize)> {
        self.projection.conjuncts.iter().filter(|conjunct| conjunct.columns.len() == 1).filter_map(|conjunct| {
            let column = self.columns[conjunct.columns[0]].as_ref()?;
            (column.widened_type.is_none() && column.path.is_root()).then_some((conjunct, column.path.root_index))
        })
    }

    /// Fills `block` with the `row_count` rows of `arrays`: the columns at `root_indexes`, in normalized layouts.
    pub fn fill_block(&self, arrays: &[ArrayRef], rows_before: u64, row_count: usize, block: &mut Block) {
        block.reset(self.projection.column_count());
        self.fill_columns(rows_before, row_count, block, &|path, converter, out| {
            let position = self.root_indexes.partition_point(|&root_index| root_index < path.root_index);
            path.extract_cells(&arrays[position], converter, out);
        });
    }

    /// Replaces the rows of `block`, but not its text, with `row_count` rows whose cells `extract_cells` appends.
    pub fn fill_columns(
        &self,
        rows_before: u64,
        row_count: usize,
        block: &mut Block,
        extract_cells: &dyn Fn(&ColumnPath, &mut ArrayConverter, &mut Vec<Cell>),
    ) {
        block.clear_rows(self.projection.column_count());
        block.locations.extend((0..row_count as u64).map(|row| rows_before + 1 + row));
        for (index, column) in self.columns.iter().enumerate() {
            let Some(column) = column else { continue };
            let mut converter = self.create_array_converter(&mut block.text);
            extract_cells(&column.path, &mut converter, &mut block.columns[index]);
            if converter.has_errors {
                reject_invalid_rows(&self.projection, index, block);
            }
            if self.is_json[column.path.root_index] {
                block.columns[index].iter_mut().for_each(|cell| *cell = tag_json(*cell, &block.text));
            }
            if let Some(widened_type) = &column.widened_type {
                widen_cells(&mut block.columns[index], widened_type, &mut block.text);
            }
        }
        block.columns.iter_mut().for_each(|cells| cells.resize(row_count, Cell::NULL));
    }

    /// Passes the rows of `batch`, which has the columns at `root_indexes`, to `on_block`. `build_error` returns the
    /// error for a corrupt file.
    pub fn emit_batch(
        &self,
        batch: &RecordBatch,
        rows_before: u64,
        build_error: &dyn Fn(&str) -> Error,
        block: &mut Block,
        on_block: &mut dyn FnMut(&mut Block) -> Result<()>,
    ) -> Result<()> {
        let (mut start, mut row_count) = (0, self.max_block_rows());
        while start < batch.num_rows() {
            row_count = (2 * row_count).min(self.max_block_rows()).min(batch.num_rows() - start);
            let convert_rows = || {
                loop {
                    match measure_columns(batch.columns(), start..start + row_count) {
                        size if size > MAX_BLOCK_BYTES && row_count > 1 => row_count /= 2,
                        size if size > MAX_ROW_BYTES => return Err("a row is larger than 1 GiB".to_owned()),
                        _ => break,
                    }
                }
                let normalize_rows = |array: &ArrayRef| normalize_array(&array.slice(start, row_count));
                let arrays: Result<Vec<_>, _> = batch.columns().iter().map(normalize_rows).collect();
                let arrays = arrays.map_err(|error| error.to_string())?;
                self.fill_block(&arrays, rows_before + start as u64, row_count, block);
                Ok(())
            };
            let result = catch_panic(convert_rows).map_err(|_| build_error("its structure is inconsistent"))?;
            result.map_err(|reason| build_error(&reason))?;
            on_block(block)?;
            start += row_count;
        }
        Ok(())
    }
}

/// Tags the text `cell` as JSON if it is a valid list or object on one line.
fn tag_json(cell: Cell, text: &Buffer) -> Cell {
    let json = if cell.is_kind(Kind::Text) { &text[cell.range()] } else { &[] };
    let is_nested = matches!(json, [b'[' | b'{', ..]) && memchr::memchr2(b'\n', b'\r', json).is_none();
    if is_nested && serde_json::from_slice::<serde::de::IgnoredAny>(json).is_ok() {
        cell.with_kind(Kind::Json)
    } else {
        cell
    }
}
