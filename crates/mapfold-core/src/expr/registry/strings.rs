//! Text functions. A result that is a substring of its input is a span of that input; only other results are copied.

use std::borrow::Cow;

use bstr::ByteSlice;
use memchr::memmem::{self, Finder};

use super::arguments::{Arguments, Row, RowResult, store_float, store_integer};
use super::definition::Implementation::{Compiled, Macro, Scalar};
use super::definition::{BOOLEAN, DECIMAL, DOUBLE, Definition, Kernel, NESTED, TEXT};
use super::definition::{create_kernel, define, define_internal, get_text_literal};
use super::json_values::{build_string_list, is_list};
use super::lists::{count_children, find_position, iter_element_texts, join_parts};
use super::search::find_substring;
use super::unicode::{self, iter_chars};
use crate::block::{Cell, Kind};
use crate::expr::{Expr, TextBuilder, are_all};

/// The maximum length in bytes of the arguments of a function whose time is quadratic.
const DISTANCE_INPUT_LIMIT: usize = 10_000;
/// The maximum size in bytes of constant text that `repeat` or padding generates.
const CONSTANT_TEXT_LIMIT: usize = 1 << 20;

#[rustfmt::skip]
pub const FUNCTIONS: &[Definition] = &[
    define("length|len|char_length|character_length(text)", Scalar(DECIMAL, eval_length),
        "The number of characters, or of a list's elements.", "length('北京') → 2"),
    define("strlen|octet_length(text)", Scalar(DECIMAL, eval_strlen), "The number of bytes.", "strlen('北京') → 6"),
    define("lower|lcase(text)", Scalar(TEXT, |arguments| eval_case(arguments, false)), "In lower case.", "lower('ÉA') → éa"),
    define("upper|ucase(text)", Scalar(TEXT, |arguments| eval_case(arguments, true)), "In upper case.", "upper('éa') → ÉA"),
    define("initcap(text)", Scalar(TEXT, eval_initcap),
        "In lower case, but with a capital at the start and after each space.", "initcap('new YORK') → New York"),
    define("substr|substring(text, #start, [#length])", Scalar(TEXT, eval_substr),
        "Characters, from 1. A negative start counts from the end. Also `substring(text from start for length)`.",
        "substr('北京市', 2, 1) → 京"),
    define("left(text, #length)", Scalar(TEXT, |arguments| eval_end(arguments, Side::Left)),
        "The first characters, or all but the last `-length`.", "left('hello', 2) → he"),
    define("right(text, #length)", Scalar(TEXT, |arguments| eval_end(arguments, Side::Right)),
        "The last characters, or all but the first `-length`.", "right('hello', 2) → lo"),
    define("trim|btrim(text, [characters])", Scalar(TEXT, |arguments| eval_trim(arguments, None)),
        "Without surrounding spaces, or without those characters.", "trim('-a-b-', '-') → a-b"),
    define("ltrim(text, [characters])", Scalar(TEXT, |arguments| eval_trim(arguments, Some(Side::Left))),
        "Trimmed at the start. Also `trim(leading characters from text)`.", "ltrim('0070', '0') → 70"),
    define("rtrim(text, [characters])", Scalar(TEXT, |arguments| eval_trim(arguments, Some(Side::Right))),
        "Trimmed at the end. Also `trim(trailing characters from text)`.", "rtrim('a/', '/') → a"),
    define("lpad(text, #length, [padding])", Scalar(TEXT, |arguments| eval_pad(arguments, Side::Left)),
        "Padded at the start, by default with spaces, or truncated to `length` characters.", "lpad(7, 3, '0') → 007"),
    define("rpad(text, #length, [padding])", Scalar(TEXT, |arguments| eval_pad(arguments, Side::Right)),
        "Padded at the end, or truncated.", "rpad('北京', 4, '*') → 北京**"),
    define("repeat(text, #count)", Scalar(TEXT, eval_repeat), "The text `count` times.", "repeat('ab', 2) → abab"),
    define("space(#count)", Macro("repeat(' ', $1)"), "`count` spaces.", "'a' || space(1) || 'b' → a b"),
    define("reverse(text)", Scalar(TEXT, eval_reverse), "The characters from last to first.", "reverse('北京') → 京北"),
    define("concat(x, …)", Scalar(TEXT, |arguments| arguments.map_rows_with_nulls(concatenate)),
        "The values joined, skipping nulls. `x || y` is null if either is.", "concat('a', null, 1) → a1"),
    define_internal("||(x, y)", Scalar(TEXT, |arguments| arguments.map_rows(concatenate))),
    define("concat_ws(delimiter, x, …)", Scalar(TEXT, eval_concat_ws),
        "The values and the elements of lists, joined by `delimiter`, skipping nulls.", "concat_ws('-', 'a', null, [1, 2]) → a-1-2"),
    define("replace(text, old, [new])", Scalar(TEXT, eval_replace),
        "With every `old` replaced or removed.", "replace('1,250', ',', '') → 1250"),
    define("translate(text, from, to)", Scalar(TEXT, eval_translate),
        "With each character of `from` replaced by the one at the same index in `to`, or removed.", "translate('a-b_c', '-_', '+') → a+bc"),
    define("split_part(text, delimiter, #index)", Scalar(TEXT, eval_split_part),
        "A part, from 1 or back from -1; empty if there is none.", "split_part('a/b/c', '/', -1) → c"),
    define("substring_index(text, delimiter, #count)", Scalar(TEXT, eval_substring_index),
        "The first `count` parts, or the last `-count`.", "substring_index('10.1.2.3', '.', 2) → 10.1"),
    define("string_split|str_split|string_to_array(text, delimiter)", Scalar(NESTED, eval_string_split),
        "The parts as a list. An empty delimiter gives the characters.", r#"string_split('a.b', '.') → ["a","b"]"#),
    define("contains(text, part)", Compiled(BOOLEAN, compile_contains),
        "Whether the text has that part, or a list has that element.", "contains('北京市', '京') → true"),
    define("starts_with|prefix|startswith(text, part)", Scalar(BOOLEAN, eval_starts_with),
        "Whether the text starts with that part.", "starts_with('/api/v1', '/api/') → true"),
    define("ends_with|suffix|endswith(text, part)", Scalar(BOOLEAN, eval_ends_with),
        "Whether the text ends with that part.", "ends_with('a.css', '.js') → false"),
    define("strpos|instr(text, part)", Scalar(DECIMAL, |arguments| eval_search(arguments, 0, 1)),
        "The index from 1 of the first `part`, or 0. Also `position(part in text)`.", "instr('北京市', '市') → 3"),
    define("locate|position(part, text, [#start])", Scalar(DECIMAL, |arguments| eval_search(arguments, 1, 0)),
        "Like `strpos`, searching from character `start`.", "locate('a', 'banana', 3) → 4"),
    define("find_in_set(part, text)", Macro("if($1 is null or $2 is null, null, coalesce(list_position(string_split($2, ','), text($1)), 0))"),
        "The index from 1 of `part` among the comma-separated parts, or 0.", "find_in_set('b', 'a,b') → 2"),
    define("ascii(text)", Scalar(DECIMAL, |arguments| eval_code_point(arguments, 0)),
        "The code point of the first character, or 0.", "ascii('A') → 65"),
    define("unicode|ord(text)", Scalar(DECIMAL, |arguments| eval_code_point(arguments, -1)),
        "The code point of the first character, or -1.", "unicode('北') → 21271"),
    define("chr|char(#code)", Scalar(TEXT, eval_chr), "The character with that code point.", "chr(21271) → 北"),
    define("levenshtein|editdist3(text, other)", Scalar(DECIMAL, eval_levenshtein),
        "The number of insertions, deletions and replacements between two texts.", "levenshtein('北京', '南京') → 1"),
    define("jaro_winkler_similarity(text, other)", Scalar(DOUBLE, eval_jaro_winkler),
        "A similarity from 0 to 1.", "round(jaro_winkler_similarity('duck', 'duckdb'), 2) → 0.93"),
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Left,
    Right,
}

fn eval_length(arguments: Arguments) -> Vec<Cell> {
    arguments.map_rows(|row, _| match is_list(row.get_cell(0), row.text) {
        true => count_children(row),
        false => Ok(Cell::from_count(unicode::count_chars(row.get_bytes(0)) as u64)),
    })
}

fn eval_strlen(arguments: Arguments) -> Vec<Cell> {
    arguments.map_rows(|row, _| Ok(Cell::from_count(row.get_cell(0).len() as u64)))
}

fn eval_case(arguments: Arguments, is_upper: bool) -> Vec<Cell> {
    arguments.map_rows(|row, builder| {
        builder.append_with(Kind::Text, |out| unicode::write_case_mapped(row.get_bytes(0), is_upper, out))
    })
}

fn eval_initcap(arguments: Arguments) -> Vec<Cell> {
    arguments.map_to_text(|row, out| {
        for word in row.get_bytes(0).split_inclusive(|&byte| byte == b' ') {
            let (first, rest) = word.split_at(bstr::decode_utf8(word).1);
            unicode::write_case_mapped(first, true, out);
            unicode::write_case_mapped(rest, false, out);
        }
        Ok(())
    })
}

fn eval_substr(arguments: Arguments) -> Vec<Cell> {
    arguments.map_rows(|row, _| {
        // Without a length the result extends to the end, however far before the text it starts.
        let count = if row.argument_count() > 2 { row.get_count(2, 0)? } else { 1 << 61 };
        Ok(row.create_span(unicode::substr(row.get_bytes(0), row.get_count(1, 0)?, count)))
    })
}

fn eval_end(arguments: Arguments, side: Side) -> Vec<Cell> {
    arguments.map_rows(|row, _| {
        let (count, length) = (row.get_count(1, 0)?, unicode::count_chars(row.get_bytes(0)) as i64);
        let count = if count < 0 { length + count } else { count };
        let from = if side == Side::Left { 0 } else { length - count };
        Ok(row.create_span(unicode::slice_chars(row.get_bytes(0), from, from + count)))
    })
}

/// Trims one `side`, or both if it is `None`.
fn eval_trim(arguments: Arguments, side: Option<Side>) -> Vec<Cell> {
    let (left, right) = (side != Some(Side::Right), side != Some(Side::Left));
    arguments
        .map_rows(|row, _| Ok(row.create_span(unicode::trim(row.get_bytes(0), row.get_optional_bytes(1), left, right))))
}

fn eval_pad(arguments: Arguments, side: Side) -> Vec<Cell> {
    arguments.map_rows(|row, builder| {
        let (text, length, padding) =
            (row.get_bytes(0), row.get_count(1, 0)?, row.get_optional_bytes(2).unwrap_or(b" "));
        let missing_count = length - unicode::count_chars(text) as i64;
        if missing_count <= 0 || padding.is_empty() {
            return Ok(row.create_span(unicode::slice_chars(text, 0, length)));
        }
        let padding_count = unicode::count_chars(padding) as i64;
        let (copy_count, remainder) =
            ((missing_count / padding_count) as usize, unicode::slice_chars(padding, 0, missing_count % padding_count));
        row.check_generated_len(
            "lpad or rpad",
            copy_count.saturating_mul(padding.len()).saturating_add(remainder.len()),
            CONSTANT_TEXT_LIMIT,
        )?;
        builder.append_with(Kind::Text, |out| {
            out.append(if side == Side::Right { text } else { b"" });
            (0..copy_count).for_each(|_| out.append(padding));
            out.append(&padding[remainder]);
            out.append(if side == Side::Left { text } else { b"" });
        })
    })
}

fn eval_repeat(arguments: Arguments) -> Vec<Cell> {
    arguments.map_to_text(|row, out| {
        let (text, count) = (row.get_bytes(0), row.get_count(1, 0)?.max(0) as usize);
        row.check_generated_len("repeat", text.len().saturating_mul(count), CONSTANT_TEXT_LIMIT)?;
        (0..if text.is_empty() { 0 } else { count }).for_each(|_| out.append(text));
        Ok(())
    })
}

fn eval_reverse(arguments: Arguments) -> Vec<Cell> {
    arguments.map_to_text(|row, out| {
        let text = row.get_bytes(0);
        text.grapheme_indices().rev().for_each(|(start, end, _)| out.append(&text[start..end]));
        Ok(())
    })
}

#[inline(always)]
fn concatenate(row: &Row, builder: &mut TextBuilder) -> RowResult {
    builder.check_len(row.iter_cells().map(Cell::len).sum())?;
    let padded = row.text.padded();
    builder.append_with(Kind::Text, |out| {
        row.iter_cells().for_each(|cell| out.append_padded(&padded[cell.start()..], cell.len()))
    })
}

fn eval_concat_ws(arguments: Arguments) -> Vec<Cell> {
    arguments.map_rows_with_nulls(|row, builder| {
        if row.get_cell(0).is_null() {
            return Ok(Cell::NULL);
        }
        let parts = (1..row.argument_count()).filter(|&index| !row.get_cell(index).is_null()).flat_map(|index| {
            let elements =
                is_list(row.get_cell(index), row.text).then(|| iter_element_texts(row, index).ok()).flatten();
            let whole_value = elements.is_none().then(|| Cow::Borrowed(row.get_bytes(index)));
            elements.into_iter().flatten().chain(whole_value)
        });
        join_parts(parts, row.get_bytes(0), builder)
    })
}

fn eval_replace(arguments: Arguments) -> Vec<Cell> {
    let mut finder = Finder::new("");
    arguments.map_rows(|row, builder| {
        if finder.needle() != row.get_bytes(1) {
            finder = Finder::new(row.get_bytes(1)).into_owned();
        }
        replace_all(row, &finder, builder)
    })
}

/// `finder` searches for the second argument.
fn replace_all(row: &Row, finder: &Finder, builder: &mut TextBuilder) -> RowResult {
    let (text, old, new) = (row.get_bytes(0), finder.needle(), row.get_optional_bytes(2).unwrap_or_default());
    let find_from = |start: usize| Some(start + finder.find(&text[start..])?);
    let Some(first_offset) = find_from(0).filter(|_| !old.is_empty()) else {
        return Ok(row.create_span(0..text.len()));
    };
    let iter_offsets = || std::iter::successors(Some(first_offset), |offset| find_from(offset + old.len()));
    if new.len() > old.len() {
        builder.check_len(text.len() + iter_offsets().count() * (new.len() - old.len()))?;
    }
    builder.append_with(Kind::Text, |out| {
        let mut from = 0;
        for offset in iter_offsets() {
            out.append(&text[from..offset]);
            out.append(new);
            from = offset + old.len();
        }
        out.append(&text[from..]);
    })
}

fn eval_translate(arguments: Arguments) -> Vec<Cell> {
    arguments.map_to_text(|row, out| {
        for character in iter_chars(row.get_bytes(0)) {
            let index = iter_chars(row.get_bytes(1)).position(|candidate| candidate == character);
            out.append(index.map_or(character, |index| iter_chars(row.get_bytes(2)).nth(index).unwrap_or_default()));
        }
        Ok(())
    })
}

fn eval_split_part(arguments: Arguments) -> Vec<Cell> {
    arguments.map_rows(|row, _| {
        Ok(row.create_span(unicode::split_part(row.get_bytes(0), row.get_bytes(1), row.get_count(2, 0)?)))
    })
}

fn eval_substring_index(arguments: Arguments) -> Vec<Cell> {
    arguments.map_rows(|row, _| {
        let (text, delimiter, count) = (row.get_bytes(0), row.get_bytes(1), row.get_count(2, 0)?);
        let skipped_count = (count.unsigned_abs() as usize).saturating_sub(1);
        Ok(row.create_span(match count {
            _ if count == 0 || delimiter.is_empty() => 0..0,
            1.. => 0..memmem::find_iter(text, delimiter).nth(skipped_count).unwrap_or(text.len()),
            _ => {
                memmem::rfind_iter(text, delimiter).nth(skipped_count).map_or(0, |start| start + delimiter.len())
                    ..text.len()
            }
        }))
    })
}

fn eval_string_split(arguments: Arguments) -> Vec<Cell> {
    arguments.map_rows(|row, builder| match (row.get_bytes(0), row.get_bytes(1)) {
        (text, []) => build_string_list(builder, iter_chars(text)),
        (text, &[delimiter]) => build_string_list(builder, text.split(|&byte| byte == delimiter)),
        (text, delimiter) => build_string_list(builder, text.split_str(delimiter)),
    })
}

fn compile_contains(arguments: &[Expr]) -> Result<Kernel, String> {
    let finder = get_text_literal(arguments, 1).map(|part| Finder::new(part).into_owned());
    create_kernel(move |mut arguments| {
        if let Some(finder) = &finder
            && are_all(&arguments.columns[0], |cell| !cell.is_kind(Kind::Json))
        {
            return find_substring(finder, &arguments.block.text, arguments.columns.swap_remove(0));
        }
        arguments.map_rows(|row, _| {
            let position = match is_list(row.get_cell(0), row.text) {
                true => find_position(row)?,
                false => memmem::find(row.get_bytes(0), row.get_bytes(1)),
            };
            Ok(Cell::bool(position.is_some()))
        })
    })
}

fn eval_starts_with(arguments: Arguments) -> Vec<Cell> {
    arguments.map_rows(|row, _| Ok(Cell::bool(row.get_bytes(0).starts_with(row.get_bytes(1)))))
}

fn eval_ends_with(arguments: Arguments) -> Vec<Cell> {
    arguments.map_rows(|row, _| Ok(Cell::bool(row.get_bytes(0).ends_with(row.get_bytes(1)))))
}

/// Searches the argument at `text_index` for the one at `part_index`.
fn eval_search(arguments: Arguments, text_index: usize, part_index: usize) -> Vec<Cell> {
    arguments.map_rows(|row, _| {
        let (text, start) = (row.get_bytes(text_index), row.get_count(2, 1)?);
        let from = unicode::slice_chars(text, 0, start - 1).end;
        let offset = memmem::find(&text[from..], row.get_bytes(part_index)).filter(|_| start > 0);
        Ok(Cell::from_count(offset.map_or(0, |offset| unicode::count_chars(&text[..from + offset]) as u64 + 1)))
    })
}

fn eval_code_point(arguments: Arguments, result_if_empty: i64) -> Vec<Cell> {
    arguments.map_rows(|row, builder| {
        let first = row.get_bytes(0).chars().next();
        store_integer(first.map_or(result_if_empty, |character| u32::from(character).into()), builder)
    })
}

fn eval_chr(arguments: Arguments) -> Vec<Cell> {
    arguments.map_to_text(|row, out| {
        let character = u32::try_from(row.get_integer(0)?).ok().and_then(char::from_u32);
        let character = character.ok_or_else(|| row.describe_error(0, "not a Unicode code point"))?;
        out.append(character.encode_utf8(&mut [0; 4]).as_bytes());
        Ok(())
    })
}

fn get_distance_inputs<'a>(row: &Row<'a>) -> Result<[Cow<'a, str>; 2], String> {
    match (0..2).find(|&index| row.get_cell(index).len() > DISTANCE_INPUT_LIMIT) {
        Some(index) => {
            Err(row.describe_error(index, &format!("which exceeds the limit of {DISTANCE_INPUT_LIMIT} bytes")))
        }
        None => Ok([0, 1].map(|index| String::from_utf8_lossy(row.get_bytes(index)))),
    }
}

fn eval_levenshtein(arguments: Arguments) -> Vec<Cell> {
    arguments.map_rows(|row, _| {
        get_distance_inputs(row).map(|[text, other]| Cell::from_count(strsim::levenshtein(&text, &other) as u64))
    })
}

fn eval_jaro_winkler(arguments: Arguments) -> Vec<Cell> {
    arguments.map_rows(|row, builder| {
        let [text, other] = get_distance_inputs(row)?;
        store_float(strsim::jaro_winkler(&text, &other), builder)
    })
}
