//! Reads logfmt: lines of `key=value` pairs, separated by whitespace.
//!
//! A value in double quotes may hold whitespace and backslash escapes. A key without `=` has the value `true`, and a key
//! that a line lacks is null. Every line is validated in full, and must have at least one `=`.

use std::sync::Arc;

use fearless_simd::{Level, Simd, dispatch};
use foldhash::{HashMap, HashSet};

use super::column::format_extra_field_error;
use super::log::unescape_json_field;
use super::simd_text::{SimdText, SpaceOrControl, compute_prefix_parity};
use super::{COLUMN_LIMIT, Column, Field, FieldIndex, LineFormat, LineParser, ReadProjection, escaped};
use crate::Result;
use crate::block::{Block, Cell, Kind};
use crate::buffer::{Buffer, load_u128_prefix};
use crate::message::quote_value;

const MAX_SHORT_KEY_LEN: usize = size_of::<u128>();

/// The line does not have the `expected` element at `offset`.
struct SyntaxError {
    expected: &'static str,
    offset: usize,
}

/// Bitmasks of 64 bytes. For each bit of `ends`, the first two masks have one as well.
struct PairMasks {
    starts: u64,
    /// The byte after each key.
    key_ends: u64,
    /// The separator after each pair.
    ends: u64,
    quotes: u64,
}

/// The pairs of the text from `offset` to `end`.
struct PairScanner<'a, S> {
    input: SimdText<'a, S>,
    offset: usize,
    end: usize,
}

impl<S: Simd> PairScanner<'_, S> {
    #[inline(always)]
    fn is_separator(&self, offset: usize) -> bool {
        offset == self.end || self.input.text[offset] <= b' '
    }

    /// Calls `on_pair` with each key and its value, which is null if the key has no `=`. Returns true if any has one.
    #[inline(always)]
    fn for_each_pair(&mut self, mut on_pair: impl FnMut(Cell, Cell)) -> Result<bool, SyntaxError> {
        let mut has_value = false;
        while self.offset < self.end {
            let (base, PairMasks { mut starts, mut key_ends, mut ends, quotes }) = (self.offset, self.compute_masks());
            if ends == 0 {
                let Some((key, value)) = self.next_pair()? else { break };
                has_value |= !value.is_null();
                on_pair(key, value);
                continue;
            }
            self.offset += ends.ilog2() as usize;
            has_value |= key_ends & !ends & u64::MAX >> ends.leading_zeros() != 0;
            while ends != 0 {
                let [start, key_end, end] = [starts, key_ends, ends].map(|mask| mask.trailing_zeros() as usize);
                let quote_len = (quotes >> key_end >> 1) as usize & 1;
                let value = match end - key_end {
                    0 => Cell::NULL,
                    len => Cell::text(base + key_end + 1 + quote_len, len - 1 - 2 * quote_len),
                };
                on_pair(Cell::text(base + start, key_end - start), value);
                [starts, key_ends, ends] = [starts, key_ends, ends].map(|mask| mask & (mask - 1));
            }
        }
        Ok(has_value)
    }

    /// Finds the pairs in the next 64 bytes, up to the first that has an escape, an error or a quote in a bare value.
    #[inline(always)]
    fn compute_masks(&self) -> PairMasks {
        let (input, offset) = (self.input, self.offset);
        let past_end = u64::MAX.unbounded_shl((self.end - offset) as u32);
        let (quotes, equals) = (input.match_wide_mask(b'"', offset) & !past_end, input.match_wide_mask(b'=', offset));
        // It includes each opening quote, but no closing quote.
        let in_quotes = compute_prefix_parity(quotes);
        let words = !(input.match_wide_mask(SpaceOrControl, offset) | past_end) | in_quotes;
        let (starts, key_bytes) = (words & !(words << 1), words & !equals & !quotes);
        // Adding a run's lowest bit carries into the bit after the run.
        let key_ends = key_bytes.wrapping_add(starts) & !key_bytes;
        let exceptions = starts & !key_bytes
            | quotes & in_quotes & !((key_ends & equals) << 1)
            | (quotes & !in_quotes) << 1 & words
            | input.match_wide_mask(b'\\', offset) & in_quotes;
        PairMasks { starts, key_ends, ends: words << 1 & !words & !exceptions & exceptions.wrapping_sub(1), quotes }
    }

    /// Returns the next pair of any form.
    #[inline(always)]
    fn next_pair(&mut self) -> Result<Option<(Cell, Cell)>, SyntaxError> {
        let (input, end) = (self.input, self.end);
        while self.offset < end && self.is_separator(self.offset) {
            self.offset += 1;
        }
        let start = self.offset;
        if start == end {
            return Ok(None);
        }
        self.offset = input.find((SpaceOrControl, (b'=', b'"')), start, end);
        let key = Cell::text(start, self.offset - start);
        if self.is_separator(self.offset) {
            return Ok(Some((key, Cell::NULL)));
        }
        if self.offset == start || input.text[self.offset] != b'=' {
            return Err(SyntaxError { expected: "a key", offset: start });
        }
        let value_start = self.offset + 1;
        if value_start == end || input.text[value_start] != b'"' {
            self.offset = input.find(SpaceOrControl, value_start, end);
            return Ok(Some((key, Cell::text(value_start, self.offset - value_start))));
        }
        let (mut close_offset, mut has_escapes) = (input.find((b'"', b'\\'), value_start + 1, end), false);
        while close_offset < end && input.text[close_offset] == b'\\' {
            (close_offset, has_escapes) = (input.find((b'"', b'\\'), close_offset + 2, end), true);
        }
        if close_offset == end {
            return Err(SyntaxError { expected: "a value with a closing quote", offset: start });
        }
        self.offset = close_offset + 1;
        if !self.is_separator(self.offset) {
            return Err(SyntaxError { expected: "a space after a closing quote", offset: self.offset });
        }
        Ok(Some((key, escaped::create_cell(value_start + 1, close_offset, has_escapes))))
    }
}

pub struct LogfmtFormat {
    fields: Vec<Field>,
}

impl LogfmtFormat {
    /// Infers the fields from the keys of `lines`, in order of appearance, keeping at most one more than the column
    /// limit. Invalid lines contribute no keys.
    pub fn infer_from_lines(lines: &[&[u8]]) -> LogfmtFormat {
        let (mut fields, mut seen) = (Vec::new(), HashSet::default());
        for line in lines {
            let text = Buffer::copy_from(line);
            let mut pairs = Vec::new();
            let result = dispatch!(Level::new(), simd => {
                let mut scanner = PairScanner { input: SimdText { simd, text: text.padded() }, offset: 0, end: line.len() };
                scanner.for_each_pair(|key, value| pairs.push((key, value)))
            });
            if !result.unwrap_or(false) {
                continue;
            }
            let keys = pairs.iter().map(|(key, _)| &line[key.range()]).filter(|&key| seen.insert(key));
            fields.extend(keys.map(|key| Field::new(String::from_utf8_lossy(key))));
        }
        fields.truncate(COLUMN_LIMIT + 1);
        LogfmtFormat { fields }
    }
}

impl LineFormat for LogfmtFormat {
    fn fields(&self) -> &[Field] {
        &self.fields
    }

    fn has_dynamic_schema(&self) -> bool {
        true
    }

    fn create_parser(&self, projection: &ReadProjection, path: &str) -> Result<Arc<dyn LineParser>> {
        let (field_index, mut key_indexes) = (FieldIndex::new(&self.fields), HashMap::default());
        let resolve_key_index = |column: &Column| {
            let key = match column {
                Column::Named(name) if field_index.find_field(name).is_none() => name,
                _ => &self.fields[field_index.resolve_column(column, path)?].name,
            };
            let next_index = key_indexes.len();
            Ok(*key_indexes.entry(key.as_bytes().to_vec()).or_insert(next_index))
        };
        let column_keys = projection.columns.iter().map(resolve_key_index).collect::<Result<_>>()?;
        let mut key_filter = [0; 256];
        for key in key_indexes.keys() {
            key_filter[usize::from(key.first().copied().unwrap_or(0))] |= 1 << (key.len() % 32);
        }
        let short_keys = key_indexes.iter().filter(|(key, _)| key.len() <= MAX_SHORT_KEY_LEN && !key.contains(&0));
        let short_key_indexes = short_keys
            .map(|(key, &index)| (load_u128_prefix(Buffer::copy_from(key).padded(), key.len()), index))
            .collect();
        Ok(Arc::new(LogfmtParser {
            key_indexes,
            short_key_indexes,
            key_filter,
            column_keys,
            is_whole_row: projection.is_whole_row,
        }))
    }
}

struct LogfmtParser {
    /// The distinct requested keys, numbered from 0.
    key_indexes: HashMap<Vec<u8>, usize>,
    /// The same for short keys, each padded with NUL, which no key of a line has.
    short_key_indexes: HashMap<u128, usize>,
    /// For each first byte, a bitmask of the lengths of the requested keys, modulo 32.
    key_filter: [u32; 256],
    /// The key index of each requested column.
    column_keys: Vec<usize>,
    is_whole_row: bool,
}

impl LogfmtParser {
    /// Stores `value` in `values` if `key` is requested. Sets `error`, unless it is set, if the pair would be lost.
    #[inline(always)]
    fn store_value(&self, text: &[u8], key: Cell, value: Cell, values: &mut [Cell], error: &mut Option<String>) {
        let key_bytes = &text[key.range()];
        let index = match key.len() {
            len @ ..=MAX_SHORT_KEY_LEN => self.short_key_indexes.get(&load_u128_prefix(&text[key.start()..], len)),
            _ => self.key_indexes.get(key_bytes),
        };
        match index {
            Some(&index) if values[index].is_null() => values[index] = value,
            Some(&index) if text[values[index].range()] == text[value.range()] => {}
            Some(_) => {
                error.get_or_insert_with(|| format!("the key {} has two different values", quote_value(key_bytes)));
            }
            None if self.is_whole_row => {
                error.get_or_insert_with(|| format_extra_field_error(&format!("the key {}", quote_value(key_bytes))));
            }
            None => {}
        }
    }

    /// Stores the value of each requested key of `line` in `values`, which must be null on entry, or returns the
    /// rejection reason. `true_cell` is the value of a key without `=`.
    #[inline(always)]
    fn parse_line<S: Simd>(
        &self,
        input: SimdText<'_, S>,
        line: Cell,
        true_cell: Cell,
        values: &mut [Cell],
    ) -> Result<(), String> {
        let (text, end) = (input.text, line.range().end);
        let format_error = |SyntaxError { expected, offset }| {
            format!("the line has {} where logfmt has {expected}", quote_value(&text[offset..end]))
        };
        let (mut scanner, mut key_error) = (PairScanner { input, offset: line.start(), end }, None);
        let result = scanner.for_each_pair(
            #[inline(always)]
            |key, value| {
                let may_be_requested = self.key_filter[usize::from(text[key.start()])] >> (key.len() % 32) & 1 != 0;
                if may_be_requested || self.is_whole_row {
                    self.store_value(
                        text,
                        key,
                        if value.is_null() { true_cell } else { value },
                        values,
                        &mut key_error,
                    );
                }
            },
        );
        if !result.map_err(format_error)? {
            return Err(format_error(SyntaxError { expected: "key=value", offset: line.start() }));
        }
        key_error.map_or(Ok(()), Err)
    }
}

impl LineParser for LogfmtParser {
    fn parse(&self, block: &mut Block, lines: &[Cell]) {
        let true_cell = block.append_cell(Kind::Text, b"true");
        let (text, columns) = (block.text.padded(), &mut block.columns[..self.column_keys.len()]);
        let (mut values, mut rejections) = (vec![Cell::NULL; self.key_indexes.len()], Vec::new());
        dispatch!(Level::new(), simd => {
            for (row, &line) in lines.iter().enumerate() {
                if let Err(reason) = self.parse_line(SimdText { simd, text }, line, true_cell, &mut values) {
                    rejections.push((row, reason));
                    values.fill(Cell::NULL);
                }
                columns.iter_mut().zip(&self.column_keys).for_each(|(cells, &index)| cells.push(values[index]));
                values.fill(Cell::NULL);
            }
        });
        for cells in columns {
            escaped::unescape_cells(&mut block.text, cells, |raw, value| {
                unescape_json_field(raw, value);
                Some(())
            });
        }
        rejections.into_iter().for_each(|(row, reason)| block.reject_row(row, reason));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::test_support::{mutate_lines, parse_lines};

    #[test]
    fn mutated_lines_match_a_regex_reference() {
        let long_line = format!(r#"{0}=1 d="x {0} =" a_long_key_of_21_bytes=2 b="{0}{0}" a={0}"#, "z".repeat(33));
        let samples =
            [r#"a=1 b="x \"y\\" c"#, r#"b= a=/p?q="r" d="北京 ""#, "c=2\ta=2 a=2", r#"d="" a b=3"#, &long_line];
        let lines = mutate_lines(&samples, "ab= \"", 3000);
        let pair = r#"([^\s="]+)(?:=(?:"((?:[^"\\]|\\.)*)"|([^\s"]\S*|)))?(?:\s+|$)"#;
        let [pair, whole_line] =
            [pair.to_owned(), format!(r"^\s*(?:{pair})*$")].map(|text| regex::Regex::new(&text).unwrap());
        let escape = regex::Regex::new(r#"\\(["\\])"#).unwrap();
        let compute_row = |line: &str| {
            (whole_line.is_match(line) && line.contains('=')).then_some(())?;
            let find_value = |key: &str| {
                let pairs = pair.captures_iter(line).filter(|pair| &pair[1] == key);
                let quoted =
                    |pair: &regex::Captures| Some(escape.replace_all(pair.get(2)?.as_str(), "$1").into_owned());
                let mut values: Vec<_> = pairs
                    .map(|pair| {
                        quoted(&pair).unwrap_or_else(|| pair.get(3).map_or("true", |bare| bare.as_str()).into())
                    })
                    .collect();
                values.dedup();
                (values.len() < 2).then(|| values.pop().unwrap_or("∅".into()))
            };
            Some(["a", "b", "d"].map(find_value).into_iter().collect::<Option<Vec<_>>>()?.join("|"))
        };
        let rows = parse_lines(&LogfmtFormat::infer_from_lines(&[]), "a b d", false, &lines);
        // The reference does not decode `\b`.
        for (line, row) in lines.iter().zip(rows).filter(|(line, _)| !line.contains(r"\b")) {
            assert_eq!(Some(row).filter(|row| !row.starts_with('!')), compute_row(line), "{line}");
        }
    }
}
