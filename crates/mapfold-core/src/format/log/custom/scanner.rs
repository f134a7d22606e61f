//! Finds the value of each variable in one line.
//!
//! A value ends at the first delimiter that its shape allows. If the line does not match in that way, a search lets the
//! values that a client chooses contain their delimiters. Its result is accepted only if it is the only one.

use bstr::ByteSlice;
use fearless_simd::{Level, Simd, dispatch};

use super::layout::{Delimiter, Layout, LayoutField};
use super::variable::Shape;
use crate::block::{Cell, Kind};
use crate::format::escaped::{self, create_cell};
use crate::format::log::client::{is_ipv4, match_ipv4, parse_client};
use crate::format::simd_text::{NotDigit, SimdText};
use crate::message::quote_value;

/// The number of bytes that a search may scan for each byte of the line.
const SEARCH_BUDGET_PER_BYTE: usize = 1000;

/// The field at `index` does not match at `offset`. An index past the last field stands for the end of the line.
#[derive(Clone, Copy)]
struct Mismatch {
    index: usize,
    offset: usize,
}

#[derive(Clone, Copy)]
pub struct LineScanner<'a, S> {
    layout: &'a Layout,
    input: SimdText<'a, S>,
    start: usize,
    end: usize,
    escape_byte: u8,
    /// Set if a time lacks its usual form, or a value contains the start of its delimiter.
    is_irregular: Option<&'a std::cell::Cell<bool>>,
}

impl<'a, S: Simd> LineScanner<'a, S> {
    #[inline(always)]
    pub fn new(layout: &'a Layout, input: SimdText<'a, S>, line: Cell) -> Self {
        let header_len = if layout.allows_header { measure_header(&input.text[line.range()]) } else { 0 };
        let escape_byte = layout.get_escape_byte();
        LineScanner {
            layout,
            input,
            start: line.start() + header_len,
            end: line.range().end,
            escape_byte,
            is_irregular: None,
        }
    }

    /// Returns the span of the line after the prefix, or null if it lacks the prefix or must be searched.
    #[inline(always)]
    pub fn skip_prefix(self) -> Cell {
        let start = self.find_first_value_start().filter(|_| !self.layout.is_search_required);
        start.map_or(Cell::NULL, |start| Cell::text(start, self.end - start))
    }

    /// Returns the offset after the prefix, if the line has it.
    #[inline(always)]
    pub fn find_first_value_start(self) -> Option<usize> {
        self.has_prefix().then_some(self.start + self.layout.prefix.len())
    }

    /// Returns the offset after the shortest values of `fields` at `offset`.
    #[inline(always)]
    pub fn skip_fields(self, fields: &[LayoutField], mut offset: usize) -> Option<usize> {
        for field in fields {
            (_, offset) = self.scan_field(field, &field.variable.shape, offset)?;
        }
        Some(offset)
    }

    /// Returns true if the shortest values match the line, and none of them is irregular.
    #[inline(never)]
    pub fn has_regular_match(self) -> bool {
        let (flag, remainder) = (std::cell::Cell::new(false), self.skip_prefix());
        let scanner = LineScanner { is_irregular: Some(&flag), ..self };
        !remainder.is_null()
            && scanner.skip_fields(&self.layout.fields, remainder.start()).is_some_and(|end| self.is_line_end(end))
            && !flag.get()
    }

    #[inline(always)]
    fn mark_irregular(self) {
        self.is_irregular.inspect(|flag| flag.set(true));
    }

    #[inline(always)]
    fn has_prefix(self) -> bool {
        self.layout.prefix.is_empty() || self.input.text[self.start..self.end].starts_with(&self.layout.prefix)
    }

    /// Returns true if `remainder`, the text after the last field, completes a match.
    #[inline(always)]
    pub fn is_complete(text: &[u8], remainder: Cell) -> bool {
        !remainder.is_null() && (remainder.len() == 0 || text[remainder.range()].trim_ascii().is_empty())
    }

    /// Moves the shortest value of `field` from the start of each of `remainders` to `values`. A remainder that does not
    /// match becomes null. The lines are independent, so the CPU overlaps their scans.
    ///
    /// Returns true if a value is irregular, so that it may hold a second entry.
    #[inline(always)]
    pub fn scan_column(
        layout: &'a Layout,
        input: SimdText<'a, S>,
        field: &LayoutField,
        remainders: &mut [Cell],
        values: &mut [Cell],
    ) -> bool {
        let (escape_byte, flag) = (layout.get_escape_byte(), std::cell::Cell::new(false));
        // A constant `$shape` specializes the loop.
        macro_rules! scan_values {
            ($shape:expr) => {
                for (remainder, value) in
                    remainders.iter_mut().zip(values).filter(|(remainder, _)| !remainder.is_null())
                {
                    let (start, end) = (remainder.start(), remainder.range().end);
                    let scanner = LineScanner { layout, input, start, end, escape_byte, is_irregular: Some(&flag) };
                    (*value, *remainder) = match scanner.scan_field(field, $shape, start) {
                        Some((value, offset)) => (value, Cell::text(offset, end - offset)),
                        None => (Cell::NULL, Cell::NULL),
                    };
                }
            };
        }
        match &field.variable.shape {
            Shape::Word | Shape::Unknown | Shape::ClientText | Shape::Phrase => scan_values!(&Shape::Word),
            Shape::Address => scan_values!(&Shape::Address),
            Shape::Request => scan_values!(&Shape::Request),
            Shape::Number => scan_values!(&Shape::Number),
            Shape::Status => scan_values!(&Shape::Status),
            Shape::Time(_) => scan_values!(&Shape::Time("")),
            shape => scan_values!(shape),
        }
        flag.get()
    }

    /// Tries every length of the extensible values, depth first.
    #[inline(always)]
    fn search(self, values: &mut [Cell]) -> Result<(), String> {
        if !self.has_prefix() {
            let (found, expected) =
                (quote_value(&self.input.text[self.start..self.end]), quote_value(&self.layout.prefix));
            return Err(format!("the line has {found} where --log-format starts with {expected}"));
        }
        let (fields, mut candidate) = (&self.layout.fields, values.to_vec());
        let (mut index, mut offset, mut is_retry) = (0, self.start + self.layout.prefix.len(), false);
        let (mut furthest, mut has_match, mut cost) = (Mismatch { index, offset }, false, 0);
        loop {
            let scanned = match fields.get(index) {
                Some(field) if field.is_extensible => {
                    self.extend_value(field, offset, is_retry.then(|| candidate[index]))
                }
                Some(field) => self.scan_field(field, &field.variable.shape, offset),
                None if self.is_line_end(offset) => {
                    if std::mem::replace(&mut has_match, true) {
                        let differing_index = values.iter().zip(&candidate).take_while(|(a, b)| a == b).count();
                        return Err(format_ambiguity(&fields[differing_index]));
                    }
                    values.copy_from_slice(&candidate);
                    None
                }
                None => None,
            };
            cost += 1 + scanned.map_or(self.end, |(_, next_offset)| next_offset).saturating_sub(offset);
            if let Some((value, next_offset)) = scanned {
                candidate[index] = value;
                (index, offset, is_retry) = (index + 1, next_offset, false);
                continue;
            }
            if index > furthest.index {
                furthest = Mismatch { index, offset };
            }
            let Some(extensible_index) = fields[..index].iter().rposition(|field| field.is_extensible) else {
                return if has_match { Ok(()) } else { Err(self.format_mismatch(furthest)) };
            };
            (index, offset, is_retry) = (extensible_index, candidate[extensible_index].range().end, true);
            if cost > SEARCH_BUDGET_PER_BYTE * (self.end - self.start) {
                return Err(format_ambiguity(&fields[index]));
            }
        }
    }

    #[inline(always)]
    fn is_line_end(self, offset: usize) -> bool {
        Self::is_complete(self.input.text, Cell::text(offset, self.end - offset))
    }

    /// Returns the shortest value of `field`, which has `shape`, at `start`, and the offset of the next value.
    #[inline(always)]
    fn scan_field(self, field: &LayoutField, shape: &Shape, start: usize) -> Option<(Cell, usize)> {
        let value = match shape {
            Shape::Word | Shape::Unknown | Shape::ClientText | Shape::Phrase => self.scan_text(field, start)?,
            Shape::Request => self.scan_request(field, start)?,
            Shape::List => self.scan_list(field, start)?,
            Shape::Number => self.scan_number(field, start),
            Shape::Status => Some(self.scan_number(field, start))
                .filter(|status| status.len() == 3 || status.len() == 1 && self.input.text[start] == b'-')?,
            Shape::Address => match match_ipv4(self.input, start) {
                Some(len) if self.skip_delimiter(field, start + len).is_some() => Cell::text(start, len),
                _ => return self.scan_address(field, start),
            },
            Shape::Time(_) if self.matches_time_template(field, start) => {
                Cell::span(Kind::Time, start, field.time_template.len)
            }
            // Any other format is returned as text, which may still parse as a time later.
            Shape::Time(_) => {
                self.mark_irregular();
                self.scan_text(field, start).filter(|time| time.len() > 0 && self.input.text[start].is_ascii_digit())?
            }
            Shape::FormattedTime(_) => self.scan_formatted_time(field, start)?,
            Shape::Quoted | Shape::TruncatedQuoted if start < self.end && self.input.text[start] == b'"' => {
                let value = self.scan_quoted(start + 1, *shape == Shape::TruncatedQuoted)?;
                return Some((value, self.skip_delimiter(field, self.end.min(value.range().end + 1))?));
            }
            &Shape::QuotedBeforeWords(word_count) if start < self.end && self.input.text[start] == b'"' => {
                let value = self.extend_quoted(self.scan_quoted(start + 1, false)?, word_count);
                return Some((value, self.skip_delimiter(field, value.range().end + 1)?));
            }
            Shape::Quoted | Shape::TruncatedQuoted | Shape::QuotedBeforeWords(_) => self.scan_text(field, start)?,
            Shape::BracedGroups => {
                let len = measure_braced_groups(&self.input.text[start..self.end]);
                return Some((Cell::text(start, len.saturating_sub(1)), start + len));
            }
        };
        Some((value, self.skip_delimiter(field, value.range().end)?))
    }

    /// Returns the offset after the delimiter of `field`, if that is at `offset`.
    #[inline(always)]
    pub fn skip_delimiter(self, field: &LayoutField, offset: usize) -> Option<usize> {
        if field.delimiter.matches_at(self.input.text, offset, self.end) {
            return Some(offset + field.delimiter.consumed_len);
        }
        (field.may_end_line && offset == self.end).then_some(offset)
    }

    #[inline(always)]
    fn scan_text(self, field: &LayoutField, start: usize) -> Option<Cell> {
        self.scan_to_delimiter(field, &field.terminator, create_cell(start, start, false))
    }

    /// Extends `prefix` to the next `delimiter`, of `field`, that is not escaped.
    #[inline(always)]
    fn scan_to_delimiter(self, field: &LayoutField, delimiter: &Delimiter, prefix: Cell) -> Option<Cell> {
        let (text, mut offset, mut has_escapes) = (self.input.text, prefix.range().end, escaped::has_escapes(prefix));
        loop {
            offset = self.input.find((field.stop_byte, self.escape_byte), offset, self.end);
            if offset == self.end {
                let trimmed_len = text[prefix.start()..offset].trim_ascii_end().len();
                let end = if field.is_last { prefix.range().end.max(prefix.start() + trimmed_len) } else { offset };
                return field.may_end_line.then(|| create_cell(prefix.start(), end, has_escapes));
            }
            // The last delimiter, such as a quote, is data if it is inside a word.
            let next_offset = offset + field.delimiter.bytes.len();
            if text[offset] == field.stop_byte
                && delimiter.matches_at(text, offset, self.end)
                && (!field.is_last || next_offset == offset || next_offset >= self.end || text[next_offset] <= b' ')
            {
                return Some(create_cell(prefix.start(), offset, has_escapes));
            }
            let is_escape = text[offset] == self.escape_byte;
            if !is_escape {
                self.mark_irregular();
            }
            (offset, has_escapes) = (offset + 1 + usize::from(is_escape), has_escapes | is_escape);
        }
    }

    /// Extends `value` by `skipped_len` bytes, and then to the next terminator of `field`.
    #[inline(always)]
    fn scan_past(self, field: &LayoutField, value: Cell, skipped_len: usize) -> Option<Cell> {
        let end = Some(value.range().end + skipped_len).filter(|&end| end <= self.end)?;
        self.scan_to_delimiter(field, &field.terminator, create_cell(value.start(), end, escaped::has_escapes(value)))
    }

    /// Like [`LineScanner::scan_field`] for an extensible field. After a `shorter` value, it returns the next longer one.
    #[inline(always)]
    fn extend_value(self, field: &LayoutField, start: usize, shorter: Option<Cell>) -> Option<(Cell, usize)> {
        let prefix = match shorter {
            Some(value) if self.is_line_end(value.range().end) => return None,
            Some(value) => create_cell(value.start(), value.range().end + 1, escaped::has_escapes(value)),
            None => create_cell(start, start, false),
        };
        let value = self.scan_to_delimiter(field, &field.delimiter, prefix)?;
        Some((value, self.skip_delimiter(field, value.range().end)?))
    }

    /// Scans to the first delimiter that follows a protocol or, if the request has none, to the first one.
    #[inline(always)]
    fn scan_request(self, field: &LayoutField, start: usize) -> Option<Cell> {
        let shortest = self.scan_text(field, start)?;
        let mut candidate =
            (field.stop_byte != b'"' && self.input.text[start].is_ascii_uppercase()).then_some(shortest);
        while let Some(request) = candidate {
            if let [.., b' ', b'H', b'T', b'T', b'P', b'/', _, b'.', _] | [.., b' ', b'H', b'T', b'T', b'P', b'/', _] =
                self.input.text[request.range()]
            {
                return candidate;
            }
            self.mark_irregular();
            candidate = self.scan_past(field, request, 1);
        }
        Some(shortest)
    }

    #[inline(always)]
    fn scan_list(self, field: &LayoutField, start: usize) -> Option<Cell> {
        let mut list = self.scan_text(field, start)?;
        loop {
            let is_delimiter = |separator: &[u8]| {
                field.delimiter.bytes.starts_with(separator) && self.skip_delimiter(field, list.range().end).is_some()
            };
            let separator_len = match (&self.input.text[list.range()], &self.input.text[list.range().end..self.end]) {
                ([.., b','], [b' ', ..]) => 1,
                (_, [b',', b' ', ..]) if !is_delimiter(b", ") => 2,
                (_, [b' ', b':', b' ', ..]) if !is_delimiter(b" :") => 3,
                _ => return Some(list),
            };
            list = self.scan_past(field, list, separator_len)?;
        }
    }

    /// The general case of [`LineScanner::scan_field`] for an address.
    #[inline(always)]
    fn scan_address(self, field: &LayoutField, start: usize) -> Option<(Cell, usize)> {
        let (text, mut value) = (self.input.text, self.scan_list(field, start)?);
        // An IPv6 address ends at the last of its colons.
        if field.stop_byte == b':' && !is_ipv4(&text[value.range()]) {
            let is_address_byte = |byte: &&u8| byte.is_ascii_hexdigit() || b":.[]".contains(byte);
            let address = &text[start..start + text[start..self.end].iter().take_while(is_address_byte).count()];
            value = address.rfind_byte(b':').map_or(value, |len| Cell::text(start, len));
        }
        let address = if value.len() == 0 { value.range() } else { parse_client(text, value.range())? };
        Some((Cell::text(address.start, address.len()), self.skip_delimiter(field, value.range().end)?))
    }

    /// Scans a decimal number, `-` or nothing. A leading `+` is skipped.
    #[inline(always)]
    fn scan_number(self, field: &LayoutField, mut start: usize) -> Cell {
        let text = self.input.text;
        let mut end = self.input.find(NotDigit, start, self.end);
        if end == start {
            if start == self.end || !matches!(text[start], b'-' | b'+') {
                return Cell::text(start, 0);
            }
            end = self.input.find(NotDigit, start + 1, self.end);
            if end == start + 1 {
                return Cell::text(start, usize::from(text[start] == b'-'));
            }
            start += usize::from(text[start] == b'+');
        }
        if text[end] == b'.' && field.stop_byte != b'.' && end + 1 < self.end && text[end + 1].is_ascii_digit() {
            end = self.input.find(NotDigit, end + 1, self.end);
        }
        Cell::span(Kind::Number, start, end - start)
    }

    /// Returns true if the template of `field` and its delimiter are at `start`.
    #[inline(always)]
    fn matches_time_template(self, field: &LayoutField, start: usize) -> bool {
        let template = &field.time_template;
        template.matches_at(self.input, start) && self.skip_delimiter(field, start + template.len).is_some()
    }

    #[inline(always)]
    fn scan_formatted_time(self, field: &LayoutField, start: usize) -> Option<Cell> {
        // Spaces may pad a number.
        let count_spaces =
            |offset: usize| self.input.text[offset..self.end].iter().take_while(|&&byte| byte == b' ').count();
        let mut time = self.scan_text(field, start + count_spaces(start))?;
        for _ in 0..field.inner_terminator_count {
            time = self.scan_past(field, time, count_spaces(time.range().end).max(1))?;
        }
        Some(time)
    }

    /// Scans from `start`, after an opening quote, to a quote that ends a word and does not pair with an inner quote.
    /// If the inner quotes are unbalanced, the value ends at the first quote that ends a word.
    #[inline(always)]
    fn scan_quoted(self, start: usize, allows_truncation: bool) -> Option<Cell> {
        let (text, mut offset, mut has_escapes) = (self.input.text, start, false);
        let (mut is_in_inner_quotes, mut shortest) = (false, None);
        loop {
            offset = self.input.find((b'"', self.escape_byte), offset, self.end);
            let value = create_cell(start, offset, has_escapes);
            if offset == self.end {
                return shortest.or(allows_truncation.then_some(value));
            }
            if text[offset] != b'"' {
                (offset, has_escapes) = (offset + 2, true);
                continue;
            }
            if offset + 1 == self.end || text[offset + 1] == b' ' {
                if !is_in_inner_quotes {
                    return Some(value);
                }
                shortest = shortest.or(Some(value));
            }
            (offset, is_in_inner_quotes) = (offset + 1, !is_in_inner_quotes);
        }
    }

    /// Extends the quoted `value` until the next quote, if there is one, opens a field after `word_count` words.
    #[inline(always)]
    fn extend_quoted(self, mut value: Cell, word_count: usize) -> Cell {
        loop {
            let after_quote = value.range().end + 1;
            let next_quote = self.input.find(b'"', after_quote, self.end);
            let gap = &self.input.text[after_quote..next_quote];
            if next_quote == self.end
                || gap.starts_with(b" ") && gap.ends_with(b" ") && memchr::memchr_iter(b' ', gap).count() > word_count
            {
                return value;
            }
            value = create_cell(value.start(), next_quote, true);
        }
    }

    #[cold]
    fn format_mismatch(self, Mismatch { index, offset }: Mismatch) -> String {
        let (fields, rest) = (&self.layout.fields, &self.input.text[offset..self.end]);
        let found = if rest.is_empty() { "ends".to_owned() } else { format!("has {}", quote_value(rest)) };
        let Some(field) = fields.get(index) else {
            return format!("the line {found} after {}, where --log-format ends", fields[index - 1].variable.label);
        };
        let shape = match field.variable.shape {
            Shape::Address => " (an address or a host name)",
            Shape::Number => " (a number)",
            Shape::Status => " (three digits)",
            Shape::Time(_) | Shape::FormattedTime(_) => " (a time)",
            _ => "",
        };
        let delimiter = &field.delimiter.bytes;
        let suffix = if delimiter.is_empty() { String::new() } else { format!(", then {}", quote_value(delimiter)) };
        format!("the line {found} where --log-format has {}{shape}{suffix}", field.variable.label)
    }
}

/// Stores the value of each field of `line` in `values`, or returns the rejection reason.
#[inline(never)]
pub fn search_line(layout: &Layout, text: &[u8], line: Cell, values: &mut [Cell]) -> Result<(), String> {
    dispatch!(Level::new(), simd => LineScanner::new(layout, SimdText { simd, text }, line).search(values))
}

#[cold]
fn format_ambiguity(field: &LayoutField) -> String {
    let (label, delimiter) = (&field.variable.label, quote_value(&field.delimiter.bytes));
    format!("the line is ambiguous, because {label} may end at more than one {delimiter}; use --regex to choose")
}

/// Returns the offset in `line` of the word before the first bracketed time, or 0.
fn measure_header(line: &[u8]) -> usize {
    let is_time_start = |&offset: &usize| line[..offset].ends_with(b" ") && line.get(offset + 3) == Some(&b'/');
    let time_offset = memchr::memchr_iter(b'[', line).find(is_time_start);
    time_offset.and_then(|offset| line[..offset - 1].rfind_byte(b' ')).map_or(0, |space_offset| space_offset + 1)
}

/// Returns the length of the `{…} ` groups at the start of `text`.
fn measure_braced_groups(text: &[u8]) -> usize {
    let mut len = 0;
    while text[len..].starts_with(b"{")
        && let Some(group_len) = text[len..].find("} ")
    {
        len += group_len + 2;
    }
    len
}
