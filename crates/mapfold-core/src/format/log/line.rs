//! Parses one log line: `ip ident user [time] "request" status bytes`, optionally followed by `"referer" "agent"` and
//! extra fields.
//!
//! Every line is validated completely, but the request is split only if one of its parts is requested.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::client::{self, LineStart, SyntaxError};
use super::request::{create_field, split_request};
use super::time_template::TimeTemplate;
use crate::block::{Cell, Kind};
use crate::format::simd_text::{NotDigit, SimdText};
use crate::message::quote_value;

pub const STANDARD_FIELDS: [&str; 11] =
    ["ip", "user", "time", "method", "path", "query", "protocol", "status", "bytes", "referer", "agent"];
/// The fields that are parts of the request.
pub const REQUEST_FIELDS: Range<usize> = 3..7;

/// The standard timestamp, and the bytes up to the request.
const TIME_TEMPLATE: TimeTemplate = TimeTemplate::new("00/???/0000:00:00:00 ?0000] \"");

/// The parsed fields of one line. Fields that contain escapes are marked for the `escaped` module.
pub struct Entry {
    /// At least the 11 standard fields. Fields beyond the length of this vector are only counted.
    pub cells: Vec<Cell>,
    should_split_request: bool,
}

impl Entry {
    pub fn new(field_count: usize, should_split_request: bool) -> Entry {
        Entry { cells: vec![Cell::NULL; field_count.max(STANDARD_FIELDS.len())], should_split_request }
    }
}

impl SyntaxError {
    #[cold]
    pub fn format_message(self, text: &[u8], line: Cell) -> String {
        let found = match text.get(self.offset..line.range().end).unwrap_or_default() {
            [] => "ends".to_owned(),
            rest => format!("has {}", quote_value(rest)),
        };
        format!(
            "the line {found} where an access log has {} (use --log-format or --from for other formats)",
            self.expected
        )
    }
}

#[derive(Clone, Copy)]
pub struct LogLineParser<'a, S> {
    input: SimdText<'a, S>,
    start: usize,
    end: usize,
}

impl<'a, S: Simd> LogLineParser<'a, S> {
    /// Creates a parser for `line`, ignoring trailing whitespace.
    #[inline(always)]
    pub fn new(input: SimdText<'a, S>, line: Cell) -> Self {
        let start = line.start();
        LogLineParser { input, start, end: start + input.text[line.range()].trim_ascii_end().len() }
    }

    /// Parses the line into `entry` and returns its field count, including the 11 standard fields.
    #[inline(always)]
    pub fn parse(self, entry: &mut Entry) -> Result<usize, SyntaxError> {
        let (standard_fields, extra_fields) = entry.cells.split_at_mut(STANDARD_FIELDS.len());
        let (time, request);
        (standard_fields[0], standard_fields[1], time) = match client::match_ipv4(self.input, self.start) {
            Some(len) if self.matches_at(self.start + len, b" - - [") => {
                (Cell::text(self.start, len), Cell::NULL, self.start + len + 6)
            }
            _ => self.parse_client_and_user()?,
        };
        (standard_fields[2], request) = self.parse_time(time)?;

        // Old servers did not escape quotes in the request, so it ends only at a quote that is followed by a status.
        let (mut close_offset, mut has_escapes) = self.find_closing_quote(request, false)?;
        let (status, mut offset) = loop {
            match self.parse_status(close_offset + 1) {
                Some(status) => break status,
                None => match self.find_closing_quote(close_offset + 1, has_escapes) {
                    Ok(next) => (close_offset, has_escapes) = next,
                    Err(_) => return Err(self.build_status_error(request)),
                },
            }
        };
        standard_fields[7] = status;
        if entry.should_split_request {
            standard_fields[REQUEST_FIELDS].copy_from_slice(&split_request(
                self.input,
                request,
                close_offset,
                has_escapes,
            ));
        }
        (standard_fields[8], offset) = self.parse_size(offset)?;

        for cell in &mut standard_fields[9..11] {
            (*cell, offset) = if self.matches_at(offset, b" \"") {
                self.parse_quoted_field(offset + 2)?
            } else {
                (Cell::NULL, offset)
            };
        }
        let mut count = 0;
        while offset < self.end {
            let cell;
            (cell, offset) = self.parse_extra_field(offset)?;
            if let Some(target) = extra_fields.get_mut(count) {
                *target = cell;
            }
            count += 1;
        }
        Ok(STANDARD_FIELDS.len() + count)
    }

    #[inline(always)]
    fn matches_at<const N: usize>(self, offset: usize, text: &[u8; N]) -> bool {
        offset + N <= self.end && self.input.text[offset..offset + N] == *text
    }

    #[inline(always)]
    fn is_field_end(self, offset: usize) -> bool {
        offset == self.end || self.matches_at(offset, b" ")
    }

    /// The general case of a line's start. Returns the client, the user and the offset of the timestamp.
    #[inline(always)]
    fn parse_client_and_user(self) -> Result<(Cell, Cell, usize), SyntaxError> {
        let line = self.input.text[self.start..self.end].trim_ascii_start();
        let start = self.end - line.len();
        let LineStart { client, user, time_offset, .. } =
            client::parse_line_start(line).map_err(|error| SyntaxError { offset: start + error.offset, ..error })?;
        let user = match &line[user.clone()] {
            b"\"\"" => Cell::EMPTY,
            name => create_field(self.input.text, start + user.start, start + user.end, name.contains(&b'\\')),
        };
        Ok((create_field(self.input.text, start + client.start, start + client.end, false), user, start + time_offset))
    }

    #[inline(always)]
    fn has_standard_time(self, offset: usize) -> bool {
        offset + TIME_TEMPLATE.len <= self.end && TIME_TEMPLATE.matches_at(self.input, offset)
    }

    /// Returns the timestamp and the offset of the request.
    #[inline(always)]
    fn parse_time(self, offset: usize) -> Result<(Cell, usize), SyntaxError> {
        if self.has_standard_time(offset) {
            return Ok((Cell::span(Kind::Time, offset, 26), offset + 29));
        }
        // Any other format is returned as text, which may still parse as a time later.
        let close_offset = self.input.find((b']', b'['), offset, self.end);
        if !self.matches_at(close_offset, b"]") || !self.input.text[offset].is_ascii_digit() {
            return Err(SyntaxError { expected: "a time such as [30/May/2013:17:38:20 +0800]", offset: offset - 1 });
        }
        if !self.matches_at(close_offset, b"] \"") {
            return Err(SyntaxError { expected: "a request in quotes", offset: close_offset + 2 });
        }
        Ok((Cell::text(offset, close_offset - offset), close_offset + 3))
    }

    /// Returns the offset of the next unescaped quote that ends a field, and whether any escapes were seen.
    #[inline(always)]
    fn find_closing_quote(self, mut offset: usize, mut has_escapes: bool) -> Result<(usize, bool), SyntaxError> {
        loop {
            offset = self.input.find((b'"', b'\\'), offset, self.end);
            if offset == self.end {
                return Err(SyntaxError { expected: "a closing quote", offset });
            }
            if self.input.text[offset] == b'\\' {
                (offset, has_escapes) = (offset + 1, true);
            } else if self.is_field_end(offset + 1) {
                return Ok((offset, has_escapes));
            } else if offset >= self.start + 30
                && self.matches_at(offset - 30, b" [")
                && self.has_standard_time(offset - 28)
            {
                // Two lines were concatenated, and the second would be lost.
                return Err(SyntaxError { expected: "a line terminator before the next entry", offset: offset - 29 });
            }
            offset += 1;
        }
    }

    #[inline(always)]
    fn parse_quoted_field(self, start: usize) -> Result<(Cell, usize), SyntaxError> {
        let (close_offset, has_escapes) = self.find_closing_quote(start, false)?;
        Ok((create_field(self.input.text, start, close_offset, has_escapes), close_offset + 1))
    }

    /// Returns the status and the offset of the size field. `offset` is the space before the status.
    #[inline(always)]
    fn parse_status(self, offset: usize) -> Option<(Cell, usize)> {
        if self.input.match_mask(NotDigit, offset) & 0b1110 == 0 && self.matches_at(offset + 4, b" ") {
            return Some((Cell::span(Kind::Number, offset + 1, 3), offset + 5));
        }
        self.matches_at(offset, b" - ").then_some((Cell::NULL, offset + 3))
    }

    #[cold]
    fn build_status_error(self, request: usize) -> SyntaxError {
        let offset = self.find_closing_quote(request, false).map_or(self.end, |(close_offset, _)| close_offset + 2);
        SyntaxError { expected: "a status of three digits and a size", offset }
    }

    #[inline(always)]
    fn parse_size(self, offset: usize) -> Result<(Cell, usize), SyntaxError> {
        let digits = self.input.find(NotDigit, offset, self.end) - offset;
        let is_null = self.matches_at(offset, b"-");
        let end = offset + digits + usize::from(is_null);
        if end == offset || !self.is_field_end(end) {
            return Err(SyntaxError { expected: "a size in bytes", offset });
        }
        Ok((if is_null { Cell::NULL } else { Cell::span(Kind::Number, offset, digits) }, end))
    }

    /// Parses a quoted, bracketed or unquoted extra field; `start` is the space before it. An unquoted field may
    /// contain quotes, as in `a="b c"`.
    #[inline(always)]
    fn parse_extra_field(self, mut start: usize) -> Result<(Cell, usize), SyntaxError> {
        while self.matches_at(start, b" ") {
            start += 1;
        }
        if self.matches_at(start, b"\"") {
            return self.parse_quoted_field(start + 1);
        }
        if self.matches_at(start, b"[") {
            let close_offset = self.input.find((b']', b'['), start + 1, self.end);
            if self.matches_at(close_offset, b"]") && self.is_field_end(close_offset + 1) {
                return Ok((create_field(self.input.text, start + 1, close_offset, false), close_offset + 1));
            }
        }
        let mut end = self.input.find((b' ', b'"'), start, self.end);
        if self.matches_at(end, b"\"") {
            end = self.find_closing_quote(end + 1, false)?.0 + 1;
        }
        Ok((create_field(self.input.text, start, end, self.input.find(b'\\', start, end) < end), end))
    }
}
