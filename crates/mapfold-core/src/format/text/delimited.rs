//! Extracts the requested fields from a range of delimited text.
//!
//! If every line is one row with the expected field count, the fast path reads each column from the boundaries at a
//! fixed stride. Other input (empty lines, comments, repeated headers, ragged or bad rows, quoted line terminators,
//! multi-byte delimiters) is parsed row by row.

use std::ops::Range;

use memchr::{memchr, memchr_iter};

use super::boundaries::{Boundaries, TextFeatures};
use super::dialect::{Delimiter, Padding};
use super::layout::{RowConstraints, TrailingDelimiter};
use super::lines::compute_max_block_rows;
use super::merged_rows::holds_merged_rows;
use super::row_range::{BlockCallback, RowRange, RowRangeParser};
use super::row_starts::RowStartFilter;
use super::splitter::{FieldSplitter, Row, RowKind, trim_carriage_returns};
use crate::Result;
use crate::block::{Block, Cell};
use crate::error::fail_at;
use crate::format::prefix_filter::PrefixFilter;
use crate::format::{Column, Field, FieldIndex, ReadProjection};
use crate::message::quote_value;

pub struct DelimitedParser {
    path: String,
    splitter: FieldSplitter,
    constraints: RowConstraints,
    /// The field index of each requested column.
    columns: Vec<usize>,
    /// The minimum field count of a whitespace-delimited row.
    required_field_count: usize,
    /// The index of the requested column that absorbs the extra fields of a whitespace-delimited row, when the whole
    /// row is requested.
    overflow_column: Option<usize>,
    projection: ReadProjection,
    /// Matches every line that is not a data row.
    non_data_filter: PrefixFilter,
    row_start_filter: RowStartFilter,
}

/// The position of the next row in a range of rows.
struct RowCursor<'a> {
    boundaries: &'a [u32],
    line: u64,
    has_quotes: bool,
    /// Whether a quoted field may be malformed.
    has_text_after_quote: bool,
}

/// Returns true if `byte` may occur in a blank line or in a row with no values.
fn is_blank_or_delimiter(splitter: &FieldSplitter, byte: u8) -> bool {
    byte <= b' ' || Some(byte) == splitter.dialect.delimiter.as_byte()
}

impl DelimitedParser {
    pub fn new(
        splitter: FieldSplitter,
        constraints: RowConstraints,
        fields: &[Field],
        projection: &ReadProjection,
        path: &str,
    ) -> Result<DelimitedParser> {
        let is_ragged = constraints.allows_missing_fields || constraints.has_variable_width;
        let field_index = FieldIndex::new(fields);
        let resolve_index = |column: &Column| match column {
            Column::Numbered(index) if is_ragged => Ok(*index),
            // Any column reference is valid in a file with no rows.
            _ if fields.is_empty() => Ok(0),
            _ => field_index.resolve_column(column, path),
        };
        let columns = projection.columns.iter().map(resolve_index).collect::<Result<Vec<_>>>()?;
        let required_field_count =
            columns[..projection.required_count.min(columns.len())].iter().max().map_or(0, |last| last + 1);
        let last = (projection.required_count..columns.len()).max_by_key(|&column_index| columns[column_index]);
        let overflow_column = last.filter(|_| projection.is_whole_row && constraints.has_variable_width);
        let comment = splitter.comment.as_ref().map(String::as_bytes);
        let mut non_data_filter =
            PrefixFilter::new(constraints.header.iter_prefixes().chain(comment).chain([&b"\n"[..]]));
        non_data_filter.add_pattern(|_, byte| is_blank_or_delimiter(&splitter, byte));
        let row_start_filter = RowStartFilter::new(
            constraints.header.iter_prefixes().chain(comment),
            splitter.dialect.delimiter.as_byte(),
        );
        Ok(DelimitedParser {
            non_data_filter,
            row_start_filter,
            path: path.to_owned(),
            splitter,
            constraints,
            columns,
            required_field_count,
            overflow_column,
            projection: projection.clone(),
        })
    }

    /// Returns the number of boundaries in a regular row.
    fn get_stride(&self) -> usize {
        self.constraints.field_count + usize::from(self.constraints.trailing_delimiter != TrailingDelimiter::Absent)
    }

    /// Returns true if the fast path applies: every line of `row_range` is one data row with the expected field count.
    fn is_regular(&self, text: &[u8], row_range: &RowRange, boundaries: &[u32]) -> bool {
        let (field_count, stride) = (self.constraints.field_count, self.get_stride());
        let delimiter = &self.splitter.dialect.delimiter;
        let is_data = |(start, end): (usize, usize)| {
            (text[end] == b'\n')
                & !(self.non_data_filter.may_match(text, start) && self.may_be_skipped(&text[start..end]))
        };
        let is_empty = |(start, end): (usize, usize)| trim_carriage_returns(text, end) == start;
        field_count > 0
            && (delimiter.as_byte().is_some() || *delimiter == Delimiter::None)
            && row_range.violated_encoding.is_none()
            && self.columns.iter().all(|&column| column < field_count)
            && boundaries.len() as u64 == row_range.line_count * stride as u64 + 1
            && (self.row_start_filter.accepts_all_rows(text, boundaries, stride)
                || iter_field_spans(boundaries, stride, 0..stride).all(is_data))
            && (stride == field_count || iter_field_spans(boundaries, stride, field_count..stride).all(is_empty))
    }

    /// Returns true if `line` may be blank, a row with no values, a comment or the header.
    #[inline(always)]
    fn may_be_skipped(&self, line: &[u8]) -> bool {
        line.iter().all(|&byte| is_blank_or_delimiter(&self.splitter, byte))
            || self.splitter.comment.as_ref().is_some_and(|prefix| line.starts_with(prefix.as_bytes()))
            || self.constraints.header.may_match(line) && self.constraints.header.is_match(line)
    }

    /// Fills `block` with the next rows, all of which must be regular.
    fn parse_regular(&self, block: &mut Block, cursor: &mut RowCursor, has_carriage_returns: bool) {
        let stride = self.get_stride();
        let remaining_count = cursor.boundaries.len().saturating_sub(1) / stride;
        let row_count = remaining_count.div_ceil(remaining_count.div_ceil(compute_max_block_rows(self.columns.len())));
        let boundaries = &cursor.boundaries[..=row_count * stride];
        block.locations.extend(cursor.line..cursor.line + row_count as u64);
        (cursor.boundaries, cursor.line) = (&cursor.boundaries[row_count * stride..], cursor.line + row_count as u64);
        let text = block.text.padded();
        let spans = self.columns.iter().map(|&column| (column, column + 1)).chain([(0, stride)]);
        for (cells, (first, last)) in block.columns.iter_mut().zip(spans) {
            let bounds = iter_field_spans(boundaries, stride, first..last);
            if last == stride && has_carriage_returns {
                cells.extend(bounds.map(|(start, end)| Cell::text(start, trim_carriage_returns(text, end) - start)));
            } else {
                cells.extend(bounds.map(|(start, end)| Cell::text(start, end - start)));
            }
        }
    }

    /// Fills `block` with the next rows, one row at a time. After an error, `block` holds the rows before it.
    fn parse_rows(&self, block: &mut Block, row_range: &RowRange, cursor: &mut RowCursor) -> Result<()> {
        let max_fields = self.constraints.max_fields.unwrap_or(usize::MAX);
        let max_rows = compute_max_block_rows(self.columns.len());
        let stride = self.get_stride();
        while block.row_count() < max_rows
            && let Some(row) =
                self.splitter.next_row(&block.text, &mut cursor.boundaries, &mut cursor.line, cursor.has_quotes)
        {
            let (text, field_count) = (block.text.padded(), row.field_count().min(max_fields));
            let is_header = self.non_data_filter.may_match(text, row.bytes.start)
                && self.constraints.header.is_match(&text[row.bytes.clone()]);
            match row.kind {
                RowKind::Data => block.skipped_rows.repeated_header_count += u64::from(is_header),
                RowKind::Empty => block.skipped_rows.empty_count += 1,
                RowKind::Comment => self.check_directive(&text[row.bytes.clone()], row.line)?,
                RowKind::Blank => {}
            }
            if row.kind != RowKind::Data || is_header {
                continue;
            }
            let quote_error = if cursor.has_text_after_quote { self.check_quotes(text, &row)? } else { None };
            if cursor.line > row.line + 1 && self.constraints.refuses_merged_rows {
                self.check_merged_rows(text, &row)?;
            }
            for (index, (cells, &column)) in block.columns.iter_mut().zip(&self.columns).enumerate() {
                let takes_remainder = column + 1 == field_count || self.overflow_column == Some(index);
                let end = if takes_remainder { row.field_count() } else { column + 1 };
                cells.push(if column < field_count {
                    self.splitter.get_field_span(text, &row, column..end)
                } else {
                    Cell::EMPTY
                });
            }
            if self.projection.include_raw {
                block.columns[self.columns.len()].push(Cell::text(row.bytes.start, row.bytes.len()));
            }
            let has_expected_width = field_count == stride
                && stride == self.constraints.field_count
                && field_count >= self.required_field_count;
            if (!has_expected_width || quote_error.is_some() || row_range.violated_encoding.is_some())
                && let Some(reason) = row_range
                    .check_encoding(&text[row.bytes.clone()])
                    .or(quote_error)
                    .or_else(|| self.check_field_count(text, &row, field_count))
            {
                block.reject_row(block.row_count(), reason);
            }
            block.locations.push(row.line);
        }
        Ok(())
    }

    /// Fails if the `comment` on `line` is a directive that names other columns than the file's first one.
    #[cold]
    fn check_directive(&self, comment: &[u8], line: u64) -> Result<()> {
        if let Some(declared) = &self.constraints.declared_fields
            && let prefix = declared.directive.get_prefix()
            && comment.starts_with(prefix.as_bytes())
            && comment.trim_ascii_end() != declared.line.trim_ascii_end()
        {
            fail_at!(
                self.path,
                line,
                "this {prefix} line names other columns than line {}; split the file there with \
                 csplit FILE '%^{prefix}%' '/^{prefix}/' '{{*}}' and read the parts",
                self.constraints.first_line
            );
        }
        Ok(())
    }

    /// Returns the rejection reason if a field of `row` has text after its closing quote. Fails if that field spans
    /// lines: its closing quote was lost, so it holds other rows, which `--skip-bad` must not drop with it.
    #[inline(never)]
    fn check_quotes(&self, text: &[u8], row: &Row) -> Result<Option<String>> {
        let mut value = Vec::new();
        // Field `max_fields` holds the rest of the line, which may contain anything.
        for column in 0..row.field_count().min(self.constraints.max_fields.map_or(usize::MAX, |count| count - 1)) {
            let span = self.splitter.get_field_span(text, row, column..column + 1).range();
            let span = self.splitter.trim_padding(text, span, column);
            let field = &text[span.clone()];
            if !field.starts_with(b"\"") || self.splitter.decode_field(field, &mut value).is_some() {
                continue;
            }
            let (number, shown_field) = (column + 1, quote_value(field));
            let escape_hint = self.splitter.format_escape_hint(field);
            if field.contains(&b'\n') {
                let line = row.line + memchr_iter(b'\n', &text[row.bytes.start..span.start]).count() as u64;
                let remedy = escape_hint.unwrap_or("; add the closing quote, or read quotes as data with --quotes off");
                fail_at!(
                    self.path,
                    line,
                    "the quote that opens column {number} is not closed, in {shown_field}{remedy}"
                );
            }
            let remedy =
                escape_hint.unwrap_or("; double a quote inside quotes, or read quotes as data with --quotes off");
            return Ok(Some(format!("column {number} has text after its closing quote, in {shown_field}{remedy}")));
        }
        Ok(None)
    }

    /// Fails if a field of `row`, which spans lines, has lost its closing quote and is closed by a later inch mark.
    #[inline(never)]
    fn check_merged_rows(&self, text: &[u8], row: &Row) -> Result<()> {
        let Delimiter::Bytes(delimiter) = &self.splitter.dialect.delimiter else { return Ok(()) };
        let get_field = |column: usize| &text[self.splitter.get_field_span(text, row, column..column + 1).range()];
        let Some(column) = (0..row.field_count())
            .find(|&column| matches!(get_field(column), [.., b'0'..=b'9', b'"']) && get_field(column).contains(&b'\n'))
        else {
            return Ok(());
        };
        let fields: Vec<_> = (0..row.field_count()).map(get_field).collect();
        if holds_merged_rows(&fields, column, delimiter) {
            fail_at!(
                self.path,
                row.line,
                "the quote that opens column {} seems to enclose other rows, in {}; add the closing quote, or accept \
                 the field with --quotes on",
                column + 1,
                quote_value(fields[column])
            );
        }
        Ok(())
    }

    /// Returns the rejection reason if `field_count` is not valid for `row`.
    #[inline(never)]
    fn check_field_count(&self, text: &[u8], row: &Row, field_count: usize) -> Option<String> {
        let RowConstraints { field_count: expected_count, first_line, allows_missing_fields, .. } = self.constraints;
        let get_field = |column: usize| {
            let span = self.splitter.get_field_span(text, row, column..column + 1).range();
            &text[self.splitter.trim_padding(text, span, column)]
        };
        let has_value = |column: usize| !get_field(column).is_empty();
        let value_count = match self.constraints.trailing_delimiter {
            TrailingDelimiter::Absent => field_count,
            TrailingDelimiter::UnnamedColumn if field_count == expected_count + 1 => expected_count,
            _ => field_count - usize::from(!has_value(field_count - 1)),
        };
        let row_bytes = &text[row.bytes.clone()];
        let expectation = if !allows_missing_fields
            && !self.constraints.has_variable_width
            && value_count != expected_count
        {
            let is_quoted =
                !self.splitter.dialect.quotes && (0..field_count).any(|column| get_field(column).starts_with(b"\""));
            let remedy = self.splitter.format_escape_hint(row_bytes).unwrap_or(if is_quoted {
                "; --quotes on reads quoted fields"
            } else if row_bytes.contains(&b'\n') {
                "; a quoted field spans lines, so its closing quote may be missing"
            } else {
                "; --ragged allows different field counts"
            });
            format!("line {first_line} has {expected_count}{remedy}")
        } else if !allows_missing_fields && field_count < self.required_field_count {
            format!("column {} is required; --ragged treats it as missing", self.required_field_count)
        } else if self.projection.is_whole_row
            && self.overflow_column.is_none()
            && (expected_count..field_count).any(has_value)
        {
            format!(
                "the first rows define {expected_count} columns, and the rest would be lost; list the columns with -s"
            )
        } else {
            return None;
        };
        let shown_count = if value_count == expected_count { field_count } else { value_count };
        let (delimiter, fields) = (&self.splitter.dialect.delimiter, if shown_count == 1 { "field" } else { "fields" });
        Some(format!("split at {delimiter}, {} has {shown_count} {fields}, but {expectation}", quote_value(row_bytes)))
    }

    /// Replaces the raw fields in `block` with their values. A malformed field, whose row is rejected, is unchanged.
    fn decode_columns(&self, block: &mut Block, has_quotes_or_escapes: bool) {
        let mut scratch = Vec::new();
        for (cells, &column) in block.columns.iter_mut().zip(&self.columns) {
            if self.splitter.padding != Padding::None {
                for cell in cells.iter_mut() {
                    let span = self.splitter.trim_padding(&block.text, cell.range(), column);
                    *cell = Cell::text(span.start, span.len());
                }
            }
            let is_unquoted = |cell: &Cell| block.text.padded()[cell.start()] != b'"';
            if has_quotes_or_escapes && (self.splitter.escape.is_some() || !cells.iter().all(is_unquoted)) {
                for cell in cells.iter_mut() {
                    *cell = self.splitter.decode_cell(&mut block.text, *cell, &mut scratch).unwrap_or(*cell);
                }
            }
            for literal in self.constraints.declared_fields.iter().flat_map(|declared| &declared.null_literals) {
                cells
                    .iter_mut()
                    .filter(|cell| block.text[cell.range()] == **literal)
                    .for_each(|cell| *cell = Cell::NULL);
            }
        }
    }
}

/// Returns the start and end offsets of the range `fields` in each row. Every row must have `field_count` fields.
#[inline(always)]
fn iter_field_spans(
    boundaries: &[u32],
    field_count: usize,
    fields: Range<usize>,
) -> impl Iterator<Item = (usize, usize)> {
    let rows = boundaries.chunks_exact(field_count).zip(boundaries[1..].chunks_exact(field_count));
    rows.map(move |(before, after)| (before[fields.start] as usize + 1, after[fields.end - 1] as usize))
}

impl RowRangeParser for DelimitedParser {
    fn parse(
        &self,
        block: &mut Block,
        row_range: &RowRange,
        boundaries: &Boundaries,
        on_block: BlockCallback,
    ) -> Result<()> {
        let TextFeatures { has_quote: has_quotes, has_carriage_return, has_text_after_quote, .. } = boundaries.features;
        let contains = |byte| memchr(byte, &block.text[row_range.bytes.clone()]).is_some();
        let has_escapes = self.splitter.escape.is_some_and(|escape| contains(escape.byte));
        let is_regular =
            !has_text_after_quote && self.is_regular(block.text.padded(), row_range, boundaries.get_offsets());
        let mut cursor = RowCursor {
            boundaries: boundaries.get_offsets(),
            line: row_range.first_line,
            has_quotes,
            has_text_after_quote,
        };
        let text_len = block.text.len();
        while cursor.boundaries.len() > 1 {
            block.text.truncate(text_len);
            block.clear_rows(self.columns.len() + usize::from(self.projection.include_raw));
            let result = if is_regular {
                self.parse_regular(block, &mut cursor, has_carriage_return);
                Ok(())
            } else {
                self.parse_rows(block, row_range, &mut cursor)
            };
            self.decode_columns(block, has_quotes || has_escapes);
            on_block(block).and(result)?;
        }
        Ok(())
    }
}
