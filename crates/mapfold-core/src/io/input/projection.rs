//! Maps the columns that a job requests to those of one file's reader, and converts the reader's blocks to match.

use std::borrow::Cow;
use std::sync::Arc;

use memchr::memchr;

use super::encoded_rows::{encode_rows, restore_quoted_empty_fields};
use super::file_columns::{FileColumns, ValueSource};
use super::hive::RowSuffix;
use super::{Files, RowSource};
use crate::block::{Block, Cell, Kind, are_all};
use crate::buffer::Buffer;
use crate::executor::Job;
use crate::executor::{BadRows, RowLocation};
use crate::format::text::{Delimiter, Verbatim};
use crate::format::{
    Column, Encoder, Field, FieldIndex, OpenedInput, PushedConjunct, ReadProjection, ScanFilter, SourceFormat,
    find_field,
};
use crate::io::output::Syntax;
use crate::message::quote_value;
use crate::{Result, fail};

/// A column that a scan produces.
#[derive(Clone)]
pub enum ScanColumn {
    /// A column of the input schema, or any other that the file or its path has. In ragged input, a number always
    /// refers to a field of the file.
    Column(Column),
    /// The column with this name, which is null in a file that lacks it.
    IfPresent(String),
    /// The column, extended over a following time-of-day field if the input is whitespace-delimited.
    DateAndTime(Column),
    /// The input schema's column at this index, for passing whole rows through. A short row may lack it.
    PassThrough(usize),
    /// Like `PassThrough`, for JSON Lines output, in which a quoted empty field is an empty string.
    JsonField(usize),
    /// The value of the `NAME=VALUE` (Hive partition) directory with this name, unless the file has such a column.
    HivePartition(String),
    File,
    Line,
    Offset,
    /// The row's original text without its line terminator. Null in non-text formats.
    Raw,
    /// The whole row as one [`Kind::Encoded`] cell. The original bytes are reused if they are already in that format.
    Row(RowFormat),
}

impl ScanColumn {
    /// Returns the source of this column in one file, if it is an explicit reference to one column.
    fn resolve_reference(&self, file_columns: &FileColumns) -> Option<ValueSource<Column>> {
        match self {
            ScanColumn::Column(column) | ScanColumn::DateAndTime(column) => Some(file_columns.resolve_column(column)),
            ScanColumn::HivePartition(name) => Some(file_columns.resolve_name(name)),
            _ => None,
        }
    }

    /// Resolves `column` as a virtual column: `_file`, `_line`, `_offset` or a Hive partition column.
    pub fn from_virtual_column(files: &Files, column: &Column) -> Option<ScanColumn> {
        let Column::Named(name) = column else { return None };
        match name.as_str() {
            "_file" => Some(ScanColumn::File),
            "_line" => Some(ScanColumn::Line),
            "_offset" => Some(ScanColumn::Offset),
            _ => files.find_partition_column(name).map(ScanColumn::HivePartition),
        }
    }
}

/// The output format of an encoded row: delimited text or JSON Lines.
#[derive(Clone)]
pub struct RowFormat {
    pub syntax: Syntax,
    pub encoder: Arc<dyn Encoder>,
    /// True if output rows have no other columns, so the original whitespace and ragged row lengths may be preserved.
    pub is_standalone: bool,
}

impl RowFormat {
    /// Returns true if rows in `source_format` can be copied to the output without re-encoding.
    pub fn can_pass_through(&self, source_format: &SourceFormat) -> bool {
        self.syntax.can_pass_through(source_format, self.is_standalone)
    }
}

impl Syntax {
    /// See [`RowFormat::can_pass_through`].
    pub fn can_pass_through(&self, source_format: &SourceFormat, is_standalone: bool) -> bool {
        match (self, source_format) {
            (Syntax::Jsonl, SourceFormat::Jsonl) => is_standalone,
            (Syntax::Delimited { is_explicit, .. }, SourceFormat::Lines) => !is_explicit && is_standalone,
            (Syntax::Delimited { dialect, is_explicit }, SourceFormat::Delimited(detected)) => {
                match detected.dialect.delimiter {
                    _ if detected.verbatim == Verbatim::Never || detected.is_ragged && !is_standalone => false,
                    _ if detected.verbatim == Verbatim::Standalone && (*is_explicit || !is_standalone) => false,
                    Delimiter::Whitespace => !is_explicit && dialect.delimiter == Delimiter::Whitespace,
                    Delimiter::None if detected.dialect.quotes => {
                        !is_explicit && is_standalone && *dialect == detected.dialect
                    }
                    Delimiter::None => dialect.output_delimiter() == b"\t" && !is_explicit && is_standalone,
                    Delimiter::Bytes(_) => *dialect == detected.dialect,
                }
            }
            _ => false,
        }
    }
}

/// How one requested column is derived from the reader's columns.
enum ProjectionStep {
    Move(usize),
    Copy(usize),
    WithTimeOfDay(usize),
    Constant(Option<Vec<u8>>),
    Line,
    Retag(usize),
    /// The raw row, extended by the encoded partition columns.
    Extend(usize, RowSuffix),
    Encode(Vec<ValueSource>, RowFormat),
}

pub struct Projection {
    pub read_projection: ReadProjection,
    steps: Vec<ProjectionStep>,
    first_location: RowLocation,
    /// The literals that denote null, for formats without a native null.
    null_literals: Vec<Vec<u8>>,
    treats_empty_as_null: bool,
    has_quotes: bool,
    /// The indexes of the [`ScanColumn::JsonField`]s.
    json_fields: Vec<usize>,
    keeps_originals: bool,
}

/// Placeholders for the indexes of the reader's raw and offset columns, until those are known.
const RAW: usize = usize::MAX;
const OFFSET: usize = usize::MAX - 1;

impl Projection {
    pub fn new(job: &Job, source: &RowSource, file_index: usize, opened: &OpenedInput) -> Result<Projection> {
        let (input, fields) = (&source.input, opened.reader.fields());
        let (schema, entry) = (&input.schema, &input.files.entries()[file_index]);
        let has_same_names =
            schema.own_fields().iter().map(|field| &field.name).eq(fields.iter().map(|field| &field.name));
        let by_name = schema.source_format.has_column_names()
            && opened.source_format.has_column_names()
            && (!has_same_names || schema.is_open_ended);
        let is_ragged = matches!(&opened.source_format, SourceFormat::Delimited(detected) if detected.is_ragged);
        let file_columns = FileColumns { input, entry, fields: FieldIndex::new(fields), by_name, is_ragged };
        let keeps_originals = matches!(job.settings.bad_rows, BadRows::Reject { .. });
        let mut read_projection =
            ReadProjection { is_whole_row: source.is_whole, include_raw: keeps_originals, ..ReadProjection::default() };
        for scan_column in &source.scan_columns {
            if let Some(ValueSource::Reader(column)) = scan_column.resolve_reference(&file_columns) {
                find_or_append_column(&mut read_projection.columns, 0, column);
            }
        }
        read_projection.required_count = read_projection.columns.len();
        let is_whitespace_delimited = matches!(&opened.source_format, SourceFormat::Delimited(detected) if detected.dialect.delimiter == Delimiter::Whitespace);
        let mut steps = Vec::new();
        for scan_column in &source.scan_columns {
            // In whitespace-delimited input, a whole row's last column absorbs any extra fields, so it cannot be shared
            // with a request for that column alone.
            let skipped = if is_whitespace_delimited
                && matches!(scan_column, ScanColumn::PassThrough(_) | ScanColumn::JsonField(_) | ScanColumn::Row(_))
            {
                read_projection.required_count
            } else {
                0
            };
            let mut add_source = |source| match source {
                ValueSource::Reader(column) => {
                    ValueSource::Reader(find_or_append_column(&mut read_projection.columns, skipped, column))
                }
                ValueSource::Constant(value) => ValueSource::Constant(value),
            };
            let to_step = |source| match source {
                ValueSource::Reader(index)
                    if is_whitespace_delimited && matches!(scan_column, ScanColumn::DateAndTime(_)) =>
                {
                    ProjectionStep::WithTimeOfDay(index)
                }
                ValueSource::Reader(index) => ProjectionStep::Copy(index),
                ValueSource::Constant(value) => ProjectionStep::Constant(value),
            };
            steps.push(match scan_column {
                ScanColumn::Column(_) | ScanColumn::DateAndTime(_) | ScanColumn::HivePartition(_) => {
                    to_step(add_source(scan_column.resolve_reference(&file_columns).expect("it refers to one column")))
                }
                ScanColumn::PassThrough(index) | ScanColumn::JsonField(index) => {
                    to_step(add_source(file_columns.resolve_index(*index)))
                }
                ScanColumn::IfPresent(name)
                    if opened.reader.has_dynamic_schema() || find_field(fields, name).is_some() =>
                {
                    to_step(add_source(file_columns.resolve_name(name)))
                }
                ScanColumn::IfPresent(_) => ProjectionStep::Constant(None),
                ScanColumn::File => ProjectionStep::Constant(Some(entry.path.clone().into_bytes())),
                ScanColumn::Line => ProjectionStep::Line,
                ScanColumn::Offset => ProjectionStep::Copy(OFFSET),
                ScanColumn::Raw => ProjectionStep::Copy(RAW),
                ScanColumn::Row(format) => {
                    let is_json = format.syntax == Syntax::Jsonl;
                    // A delimited row that is followed by partition columns must have exactly the schema's fields.
                    let is_standalone = format.is_standalone && (is_json || schema.partition_count == 0);
                    let can_copy = format.syntax.can_pass_through(&opened.source_format, is_standalone)
                        && (has_same_names || !by_name && is_standalone || is_json);
                    let partition_values: Vec<_> = (input.files.partition_columns.row_names.iter())
                        .filter(|name| (is_json || has_same_names) && find_field(fields, name).is_none())
                        .map(|name| (name.as_str(), Files::get_partition_value(entry, name)))
                        .collect();
                    if can_copy && partition_values.is_empty() {
                        ProjectionStep::Retag(RAW)
                    } else if can_copy
                        && let Some(suffix) = RowSuffix::new(&partition_values, is_json, &*format.encoder)
                    {
                        ProjectionStep::Extend(RAW, suffix)
                    } else {
                        let width = if by_name || !is_standalone { schema.fields.len() } else { fields.len() };
                        let sources = (0..width).map(|index| add_source(file_columns.resolve_index(index))).collect();
                        read_projection.is_whole_row = true;
                        ProjectionStep::Encode(sources, format.clone())
                    }
                }
            });
        }
        if read_projection.is_whole_row && !opened.reader.may_add_fields() {
            let schema_fields = if by_name { &schema.fields } else { schema.own_fields() };
            check_no_column_is_dropped(
                fields,
                schema_fields,
                by_name,
                input.files.display_path(file_index),
                input.path(),
            )?;
        }
        read_projection.include_raw |= steps.iter().any(|step| {
            matches!(step, ProjectionStep::Copy(RAW) | ProjectionStep::Retag(RAW) | ProjectionStep::Extend(RAW, _))
        });
        read_projection.include_offset = steps.iter().any(|step| matches!(step, ProjectionStep::Copy(OFFSET)));
        resolve_steps(&mut steps, &read_projection);
        let mut null_literals: Vec<_> =
            input.options.null_literals.iter().map(|literal| literal.as_bytes().to_vec()).collect();
        if opened.reader.uses_null_literal() {
            null_literals.push(b"\\N".to_vec());
        }
        Ok(Projection {
            read_projection,
            steps,
            first_location: input.files.first_location(file_index),
            null_literals,
            treats_empty_as_null: opened.reader.treats_empty_as_null() && !source.preserves_empty_text,
            has_quotes: matches!(&opened.source_format, SourceFormat::Delimited(detected) if detected.dialect.quotes),
            json_fields: Vec::from_iter(
                (0..source.scan_columns.len())
                    .filter(|&index| matches!(source.scan_columns[index], ScanColumn::JsonField(_))),
            ),
            keeps_originals,
        })
    }

    /// Passes to the reader each conjunct of `filter` whose columns come from the reader unchanged.
    pub fn push_down_filter(&mut self, filter: &Arc<dyn ScanFilter>) {
        let reader_column_count = self.read_projection.columns.len();
        let find_reader_column = |scan_column: &usize| match *self.steps.get(*scan_column)? {
            ProjectionStep::Move(column) | ProjectionStep::Copy(column) if self.null_literals.is_empty() => {
                (column < reader_column_count).then_some(column)
            }
            _ => None,
        };
        let bind_conjunct = |index| {
            let columns = filter.get_columns(index).iter().map(find_reader_column).collect::<Option<_>>()?;
            Some(PushedConjunct { filter: filter.clone(), index, columns })
        };
        self.read_projection.conjuncts = (0..filter.conjunct_count()).filter_map(bind_conjunct).collect();
    }

    /// Converts the reader's `block` to the requested columns, and passes it to `on_block`.
    pub fn apply(&self, block: &mut Block, on_block: &mut dyn FnMut(&mut Block) -> Result<()>) -> Result<()> {
        self.mark_nulls(block);
        block.raw_rows.clear();
        if self.keeps_originals {
            block.raw_rows.extend(&block.columns[self.read_projection.columns.len()]);
        }
        let mut reader_columns = std::mem::take(&mut block.columns);
        for step in &self.steps {
            let cells = match step {
                ProjectionStep::Move(column) => std::mem::take(&mut reader_columns[*column]),
                ProjectionStep::Copy(column) => reader_columns[*column].clone(),
                ProjectionStep::WithTimeOfDay(column) => {
                    reader_columns[*column].iter().map(|&cell| extend_over_time_of_day(&block.text, cell)).collect()
                }
                ProjectionStep::Constant(value) => repeat_value(block, value.as_deref()),
                ProjectionStep::Line => block.locations.iter().map(|&line| Cell::from_count(line)).collect(),
                ProjectionStep::Retag(column) => {
                    reader_columns[*column].iter().map(|cell| cell.with_kind(Kind::Encoded)).collect()
                }
                ProjectionStep::Extend(column, suffix) => suffix.extend_rows(&mut block.text, &reader_columns[*column]),
                ProjectionStep::Encode(sources, RowFormat { syntax, encoder, .. }) => {
                    let get_cells = |source: &ValueSource| match source {
                        ValueSource::Reader(column) => Cow::Borrowed(&*reader_columns[*column]),
                        ValueSource::Constant(value) => Cow::Owned(repeat_value(block, value.as_deref())),
                    };
                    let mut columns: Vec<_> = sources.iter().map(get_cells).collect();
                    if self.has_quotes && *syntax == Syntax::Jsonl {
                        restore_quoted_empty_fields(&block.text, &mut columns);
                    }
                    encode_rows(block, &columns.iter().map(|cells| &**cells).collect::<Vec<_>>(), &**encoder)
                }
            };
            block.columns.push(cells);
        }
        if self.has_quotes {
            let take_column = |&index: &usize| Cow::Owned(std::mem::take(&mut block.columns[index]));
            let mut columns: Vec<_> = self.json_fields.iter().map(take_column).collect();
            restore_quoted_empty_fields(&block.text, &mut columns);
            self.json_fields.iter().zip(columns).for_each(|(&index, cells)| block.columns[index] = cells.into_owned());
        }
        let file_bits = self.first_location.0;
        if file_bits != 0 {
            block.locations.iter_mut().for_each(|line| *line |= file_bits);
        }
        on_block(block)
    }

    fn mark_nulls(&self, block: &mut Block) {
        if self.treats_empty_as_null {
            block.convert_empty_to_null(self.read_projection.columns.len());
        }
        for null in &self.null_literals {
            let has_other_lengths =
                |cells: &Vec<Cell>| are_all(cells, |cell| cell.to_bits() >> 32 != null.len() as u64);
            let columns = &block.columns[..self.read_projection.columns.len()];
            let is_sparse = 16 * columns.len() * block.row_count() < block.text.len();
            if is_sparse && columns.iter().all(has_other_lengths)
                || null.first().is_some_and(|&byte| memchr(byte, &block.text).is_none())
                || memchr::memmem::find(&block.text, null).is_none()
            {
                continue;
            }
            for cell in block.columns[..self.read_projection.columns.len()].iter_mut().flatten() {
                if cell.is_kind(Kind::Text) && cell.len() == null.len() && block.text[cell.range()] == **null {
                    *cell = cell.with_kind(Kind::Null);
                }
            }
        }
    }
}

/// Returns a column that has `value` in every row of `block`.
fn repeat_value(block: &mut Block, value: Option<&[u8]>) -> Vec<Cell> {
    vec![value.map_or(Cell::NULL, |value| block.append_cell(Kind::Text, value)); block.row_count()]
}

/// Returns the index of `column` in `columns[skipped..]`, appending it if it is not found.
fn find_or_append_column(columns: &mut Vec<Column>, skipped: usize, column: Column) -> usize {
    // The search is limited to 64 entries to avoid quadratic time on very wide rows. A duplicate is harmless.
    (skipped..columns.len()).take(64).find(|&index| columns[index] == column).unwrap_or_else(|| {
        columns.push(column);
        columns.len() - 1
    })
}

/// Replaces the [`RAW`] and [`OFFSET`] placeholders with indexes, and turns the last copy of each column into a move.
fn resolve_steps(steps: &mut [ProjectionStep], read_projection: &ReadProjection) {
    let mut is_needed_later = vec![false; read_projection.column_count()];
    for step in steps.iter_mut().rev() {
        let columns = match step {
            ProjectionStep::Copy(column)
            | ProjectionStep::WithTimeOfDay(column)
            | ProjectionStep::Retag(column)
            | ProjectionStep::Extend(column, _) => vec![column],
            ProjectionStep::Encode(sources, _) => sources
                .iter_mut()
                .filter_map(|source| if let ValueSource::Reader(column) = source { Some(column) } else { None })
                .collect(),
            _ => continue,
        };
        let mut is_last_use = true;
        for column in columns {
            *column = match *column {
                RAW => read_projection.columns.len(),
                OFFSET => read_projection.column_count() - 1,
                other => other,
            };
            is_last_use = !std::mem::replace(&mut is_needed_later[*column], true);
        }
        if let (ProjectionStep::Copy(column), true) = (&step, is_last_use) {
            *step = ProjectionStep::Move(*column);
        }
    }
}

fn check_no_column_is_dropped(
    fields: &[Field],
    schema_fields: &[Field],
    by_name: bool,
    path: &str,
    first_path: &str,
) -> Result<()> {
    let dropped_field = if by_name {
        let schema_index = FieldIndex::new(schema_fields);
        fields.iter().find(|field| schema_index.find_field(&field.name).is_none())
    } else {
        fields.get(schema_fields.len())
    };
    if let Some(field) = dropped_field {
        let name = quote_value(field.name.as_bytes());
        fail!("{path}: {first_path} has no column {name}, which would be lost; name the columns with -s");
    }
    Ok(())
}

/// Extends `cell` over the next field if that field is a time of day.
fn extend_over_time_of_day(text: &Buffer, cell: Cell) -> Cell {
    let rest = &text[cell.range().end..];
    let whitespace_len = rest.iter().take_while(|byte| b" \t".contains(byte)).count();
    let is_time_of_day =
        matches!(rest[whitespace_len..], [b'0'..=b'9', b':', ..] | [b'0'..=b'9', b'0'..=b'9', b':', ..]);
    if cell.is_null_or_empty() || whitespace_len == 0 || !is_time_of_day || text[cell.range()].contains(&b':') {
        return cell;
    }
    Cell::text(
        cell.start(),
        cell.len()
            + whitespace_len
            + rest[whitespace_len..].iter().take_while(|byte| !byte.is_ascii_whitespace()).count(),
    )
}
