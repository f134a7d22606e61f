//! Access logs in the Common and Combined formats of Apache and nginx. One file may mix both.
//!
//! `-` is null. `query` is the text after `?`. A request that is not `METHOD target [PROTOCOL]` is stored verbatim in
//! `path`. Up to two quoted fields after `bytes` are `referer` and `agent`; extra fields are `c12`, `c13` and so on.
//! A line may have a syslog, container or virtual-host prefix, which is ignored. W3C logs get the same columns, and
//! so do the known variables of `--log-format`.

mod client;
mod custom;
mod docker;
mod escapes;
mod line;
mod request;
#[cfg(test)]
mod tests;
mod time_template;
mod w3c;

use std::borrow::Cow;
use std::io::{BufRead, BufReader};
use std::sync::Arc;

use bstr::ByteSlice;
use fearless_simd::{Level, Simd, dispatch};

use self::custom::CustomLog;
pub(super) use self::escapes::unescape_json_field;
use self::line::{Entry, LogLineParser, REQUEST_FIELDS, STANDARD_FIELDS};
use self::w3c::W3cReader;
use super::column::format_extra_field_error;
use super::simd_text::SimdText;
use super::text::{self, Head, HeaderRule, ReferencedNames};
use super::{COLUMN_LIMIT, Column, Field, LineFormat, LineParser, ReadOptions, ReadProjection, Reader};
use super::{escaped, resolve_column};
use crate::block::{Block, Cell, Rejection};
use crate::buffer::Buffer;
use crate::error::IoContext;
use crate::storage::Content;
use crate::types::ParseOptions;
use crate::{Result, fail};

/// Skips a leading run of NUL bytes that fills all of `prefix`, the first bytes of `content`. Rotation by truncation
/// leaves a run as long as the previous log. Returns the new prefix and content.
pub fn skip_leading_nul(prefix: Vec<u8>, content: Content, path: &str) -> Result<(Vec<u8>, Content)> {
    if prefix.len() < Head::PEEK_SIZE || prefix.iter().any(|&byte| byte != 0) {
        return Ok((prefix, content));
    }
    let mut input = BufReader::with_capacity(64 << 10, content.stream_from(0));
    loop {
        let buffer = input.fill_buf().at(path)?;
        match buffer.find_not_byteset([0]).unwrap_or(buffer.len()) {
            0 => break,
            nul_count => input.consume(nul_count),
        }
    }
    text::peek(Content::Stream(Box::new(input)), Head::PEEK_SIZE, path)
}

/// Returns true if `text`, the start of a file, is empty or has an entry or a W3C directive.
pub fn may_be_log(text: &[u8]) -> bool {
    let is_log_line = |line: &[u8]| {
        line.starts_with(b"#Fields:")
            || docker::unwrap_line(line).is_some()
            || client::parse_line_start(line.trim_start_with(|character| character == '\0')).is_ok()
    };
    text.is_empty() || ByteSlice::lines(text).any(is_log_line)
}

/// Opens an access log.
pub fn open(head: Head, options: &ReadOptions, parse_options: &ParseOptions) -> Result<Box<dyn Reader>> {
    if let Some(log_format) = &options.log_format {
        return text::open_lines(head.with_soft_breaks(&["\0"]), options, |_| CustomLog::new(log_format));
    }
    let path = head.path.clone();
    let is_directive = |line: &&[u8]| line.is_empty() || line.starts_with(b"#");
    if ByteSlice::lines(head.text()).take_while(is_directive).any(|line| line.starts_with(b"#Fields:")) {
        let options =
            ReadOptions { header: HeaderRule::Present, comment: None, columns: Vec::new(), ..options.clone() };
        let (reader, _) = text::open_delimited(head, None, &options, &ReferencedNames::default(), parse_options)?;
        return Ok(Box::new(W3cReader::new(reader, path)));
    }
    // With NUL as a soft break, a long run is never buffered as one row.
    text::open_lines(head.with_soft_breaks(&["\0"]), options, |lines| Log::sniff(lines, &path))
}

pub struct Log {
    fields: Vec<Field>,
}

impl Log {
    /// Infers the schema: the 11 standard fields plus the most extra fields in any of `lines`, up to one more than
    /// [`COLUMN_LIMIT`]. Fails if the client field is ambiguous. `path` is used in error messages.
    pub fn sniff(lines: &[&[u8]], path: &str) -> Result<Log> {
        let entries: Vec<_> = lines
            .iter()
            .flat_map(|line| line.split(|&byte| byte == 0).filter(|entry| !entry.is_empty()))
            .map(|entry| docker::unwrap_line(entry).map_or(Cow::Borrowed(entry), Cow::Owned))
            .collect();
        let lines: Vec<&[u8]> = entries.iter().map(|entry| entry.trim_ascii()).collect();
        if client::has_two_client_fields(&lines) {
            fail!(
                "{path}: the lines start with two address fields, and either may be the client; name one with --regex"
            );
        }
        let count_fields = |line: &&[u8]| {
            let (text, mut entry) = (Buffer::from(line.to_vec()), Entry::new(0, false));
            let span = Cell::text(0, line.len());
            dispatch!(Level::new(), simd => {
                LogLineParser::new(SimdText { simd, text: text.padded() }, span).parse(&mut entry).ok()
            })
        };
        let field_count =
            lines.iter().filter_map(count_fields).fold(STANDARD_FIELDS.len(), usize::max).min(COLUMN_LIMIT + 1);
        let name = |index: usize| {
            STANDARD_FIELDS.get(index).map_or_else(|| format!("c{}", index + 1), |&name| name.to_owned())
        };
        Ok(Log { fields: (0..field_count).map(|index| Field::new(name(index))).collect() })
    }
}

impl LineFormat for Log {
    fn treats_empty_as_null(&self) -> bool {
        true
    }

    fn fields(&self) -> &[Field] {
        &self.fields
    }

    fn may_add_fields(&self) -> bool {
        true
    }

    fn create_parser(&self, projection: &ReadProjection, path: &str) -> Result<Arc<dyn LineParser>> {
        // Later lines and other files may have more fields than the sampled lines.
        let index = |column: &Column| {
            let numbered = if let Column::Named(name) = column { Column::parse(name).ok() } else { None };
            match numbered.as_ref().unwrap_or(column) {
                &Column::Numbered(index) if index >= STANDARD_FIELDS.len() => Ok(index),
                _ => resolve_column(&self.fields, column, path),
            }
        };
        let field_indices: Vec<_> = projection.columns.iter().map(index).collect::<Result<_>>()?;
        let field_count =
            field_indices.iter().map(|field_index| field_index + 1).fold(STANDARD_FIELDS.len(), usize::max);
        Ok(Arc::new(LogParser { field_indices, field_count, is_whole_row: projection.is_whole_row }))
    }
}

struct LogParser {
    /// The field index of each requested column.
    field_indices: Vec<usize>,
    field_count: usize,
    is_whole_row: bool,
}

impl LogParser {
    #[inline(always)]
    fn parse_simd<S: Simd>(&self, input: SimdText<'_, S>, lines: &[Cell], columns: &mut [Vec<Cell>]) -> Vec<Rejection> {
        let mut entry = Entry::new(
            self.field_count,
            self.field_indices.iter().any(|field_index| REQUEST_FIELDS.contains(field_index)),
        );
        let mut rejections = Vec::new();
        for (row, &line) in lines.iter().enumerate() {
            match LogLineParser::new(input, line).parse(&mut entry) {
                Ok(field_count) if self.is_whole_row && field_count > self.field_count => {
                    rejections.push(Rejection {
                        row,
                        reason: format_extra_field_error(&format!("the field c{}", self.field_count + 1)),
                    });
                }
                Ok(field_count) => {
                    for (cells, &field_index) in columns.iter_mut().zip(&self.field_indices) {
                        cells[row] = if field_index < field_count { entry.cells[field_index] } else { Cell::NULL };
                    }
                }
                Err(error) => rejections.push(Rejection { row, reason: error.format_message(input.text, line) }),
            }
        }
        rejections
    }
}

impl LineParser for LogParser {
    fn splits_at_nul(&self) -> bool {
        true
    }

    fn parse(&self, block: &mut Block, lines: &[Cell]) {
        let lines = &*docker::unwrap_lines(block, lines);
        let (text, columns) = (block.text.padded(), &mut block.columns[..self.field_indices.len()]);
        columns.iter_mut().for_each(|cells| cells.resize(lines.len(), Cell::NULL));
        let rejections = dispatch!(Level::new(), simd => self.parse_simd(SimdText { simd, text }, lines, columns));
        for cells in columns {
            escaped::unescape_cells(&mut block.text, cells, |raw, value| {
                escapes::unescape_field(raw, value);
                Some(())
            });
        }
        block.rejected.extend(rejections);
    }
}
