//! The final schema of a typed output file, and the conversion of packed rows to its types.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_schema::extension::EXTENSION_TYPE_NAME_KEY;
use arrow_schema::{DataType, Schema, SchemaRef};

use super::arrays::build_array;
use super::{TypeInference, TypeProfile};
use crate::block::{Cell, Kind, packed};
use crate::buffer::Buffer;
use crate::format::TextInference;
use crate::message::quote_value;
use crate::{Error, Result};

/// The Arrow extension type of strings that hold JSON.
pub const JSON_EXTENSION: &str = "arrow.json";
/// The metadata key of a string column in an intermediate result that holds untyped text.
pub const UNTYPED_TEXT_KEY: &str = "mapfold.untyped_text";
/// With more columns than this, a whole group is one batch, since the arrays of a segment would be mostly overhead.
const MAX_SEGMENT_COLUMNS: usize = 200;

pub struct TypedSchema {
    pub arrow_schema: SchemaRef,
    /// The file's path, for messages.
    pub path: String,
    type_inference: Arc<TypeInference>,
    pub profiles: Vec<TypeProfile>,
    /// True if the rows were not profiled, so that each value must be checked against its declared type.
    is_unverified: bool,
}

impl TypedSchema {
    /// Returns the narrowest schema that fits all profiled rows. Without any, that is the declared schema.
    pub(super) fn infer(type_inference: &Arc<TypeInference>, is_unverified: bool, path: &str) -> TypedSchema {
        let profiles = type_inference.profiles();
        let fields = type_inference.fields.iter().zip(&profiles).map(|(field, profile)| {
            let is_marked = type_inference.marks_untyped_text && field.text_inference != TextInference::Disabled;
            let field =
                arrow_schema::Field::new(&field.name, profile.infer_datatype(field.storage_type.as_ref()), true);
            if profile.is_json() && *field.data_type() == DataType::Utf8 {
                return field
                    .with_metadata(HashMap::from([(EXTENSION_TYPE_NAME_KEY.to_owned(), JSON_EXTENSION.to_owned())]));
            }
            if is_marked && *field.data_type() == DataType::Utf8 {
                return field.with_metadata(HashMap::from([(UNTYPED_TEXT_KEY.to_owned(), String::new())]));
            }
            field
        });
        TypedSchema {
            arrow_schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
            path: path.to_owned(),
            type_inference: type_inference.clone(),
            profiles,
            is_unverified,
        }
    }

    /// Warns about each numeric column that no numeric Arrow type can hold.
    pub fn warn_about_inexact_numbers(&self) {
        for (column, field) in self.arrow_schema.fields().iter().enumerate() {
            let is_declared = self.type_inference.fields[column].storage_type.as_ref() == Some(field.data_type());
            if *field.data_type() == DataType::Utf8 && !is_declared && self.profiles[column].is_numeric() {
                let reason = "neither 38 digits nor a double hold them all exactly";
                self.type_inference.warn_written_as_text(column, &self.path, reason);
            }
        }
    }

    /// Returns the cells of each column of the packed `rows`, with text converted to the column's inferred type. Their
    /// spans refer to `rows`.
    pub fn unpack_columns(&self, rows: &Buffer) -> Vec<Vec<Cell>> {
        let (mut columns, mut offset) = (vec![Vec::new(); self.profiles.len()], 0);
        while offset < rows.len() {
            columns.iter_mut().for_each(|cells| cells.push(packed::unpack_cell(rows, &mut offset)));
        }
        columns.iter_mut().enumerate().for_each(|(column, cells)| self.convert_text(column, cells, rows));
        columns
    }

    fn convert_text(&self, column: usize, cells: &mut [Cell], rows: &Buffer) {
        let datatype = self.arrow_schema.field(column).data_type();
        if !self.profiles[column].has_converted_text() || matches!(datatype, DataType::Utf8 | DataType::Binary) {
            return;
        }
        // The profile has shown that all text has the same form, of which only a boolean's includes its value.
        let mut shared_form = None;
        for cell in cells.iter_mut().filter(|cell| cell.is_kind(Kind::Text)) {
            let form = shared_form.or_else(|| self.type_inference.cell_parser.detect_text_form(*cell, rows));
            shared_form = form.filter(|_| *datatype != DataType::Boolean);
            *cell = form.map_or(*cell, |form| form.convert_cell(*cell));
        }
    }

    /// Converts the packed `rows` to one array per column.
    pub fn build_arrays(&self, rows: &Buffer) -> Result<Vec<ArrayRef>> {
        let columns = self.unpack_columns(rows).into_iter().enumerate();
        columns.map(|(column, cells)| self.build_column(column, &cells, rows)).collect()
    }

    /// Converts the packed rows in `segments` to batches of one array per column.
    pub fn build_batches(&self, segments: Vec<Buffer>) -> impl Iterator<Item = Result<Vec<ArrayRef>>> {
        let is_wide = self.profiles.len() > MAX_SEGMENT_COLUMNS;
        let batches = if is_wide { vec![Buffer::concatenate(segments)] } else { segments };
        batches.into_iter().map(move |rows| match is_wide {
            true => self.build_next_arrays(&rows, &mut self.find_row_offsets(&rows), 0..self.profiles.len()),
            false => self.build_arrays(&rows),
        })
    }

    /// Returns the offset of each of the packed `rows`.
    pub fn find_row_offsets(&self, rows: &Buffer) -> Vec<usize> {
        let (mut offsets, mut offset) = (Vec::new(), 0);
        while offset < rows.len() {
            offsets.push(offset);
            self.profiles.iter().for_each(|_| _ = packed::unpack_cell(rows, &mut offset));
        }
        offsets
    }

    /// Converts `columns` of some of the packed `rows` to arrays. Each of `offsets` is that of a row's cell in the first
    /// of `columns`, and is advanced past the last.
    pub fn build_next_arrays(
        &self,
        rows: &Buffer,
        offsets: &mut [usize],
        columns: Range<usize>,
    ) -> Result<Vec<ArrayRef>> {
        let build_array = |column| {
            let mut cells: Vec<_> = offsets.iter_mut().map(|offset| packed::unpack_cell(rows, offset)).collect();
            self.convert_text(column, &mut cells, rows);
            self.build_column(column, &cells, rows)
        };
        columns.map(build_array).collect()
    }

    fn build_column(&self, column: usize, cells: &[Cell], rows: &Buffer) -> Result<ArrayRef> {
        let field = self.arrow_schema.field(column);
        let datatype = field.data_type();
        self.build_checked_array(datatype, cells, rows).ok_or_else(|| {
            let is_invalid = |cell: &&Cell| self.build_checked_array(datatype, &[**cell], rows).is_none();
            let cell = cells.iter().find(is_invalid).unwrap_or(&Cell::NULL);
            Error::Data(format!(
                "{}: the value {} in column {} does not match its type, {datatype} (text(x) writes a string, and hex(x) \
                 any bytes)",
                self.path,
                quote_value(cell.format_value(rows, &mut [0; 40])),
                quote_value(field.name().as_bytes())
            ))
        })
    }

    fn build_checked_array(&self, datatype: &DataType, cells: &[Cell], text: &Buffer) -> Option<ArrayRef> {
        let cell_parser = &self.type_inference.cell_parser;
        // Any cell can be formatted as a string, and building a string array validates its UTF-8.
        if self.is_unverified && !matches!(datatype, DataType::Utf8 | DataType::Binary) {
            TypeProfile::from_cells(cells, text, datatype, cell_parser).fits_type(datatype).then_some(())?;
        }
        build_array(datatype, cells, text, cell_parser)
    }
}
