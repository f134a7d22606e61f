//! Evaluates the keys of one join input into one 64-bit *key word* for each row.
//!
//! | Key | Word |
//! |---|---|
//! | null | [`NULL_WORD`], which matches nothing |
//! | an integer, also as text without a sign or leading zeros | its inline cell |
//! | a time, text of up to 7 bytes, or two small integers | an exact encoding with the top bit set |
//! | anything else, a *long key* | its hash, with the top bit clear; a match must be verified |
//!
//! Words are the same in every process.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;

use crate::Result;
use crate::block::{Block, Cell, Kind, packed};
use crate::buffer::Buffer;
use crate::expr::{Expr, PhysicalExpr, are_all, normalize_key_cells};
use crate::plan::bound::JoinNode;
use crate::types::{ColumnType, ParseOptions};

pub(super) const NULL_WORD: u64 = 0;
/// These tags are those of cell kinds that no normalized key has.
const SHORT_TEXT_TAG: u64 = (Kind::Date as u64) << 60;
const INTEGER_PAIR_TAG: u64 = (Kind::Double as u64) << 60;
const NULL_SAFE_WORD: u64 = (Kind::Bool as u64) << 60;
const INTEGER_PAIR_BITS: u32 = 31;

#[inline(always)]
pub(super) fn is_long_key(word: u64) -> bool {
    word as i64 > 0
}

/// Returns a hash of `word` whose high bits are uniform. Hashes with different seeds are independent.
#[inline(always)]
pub(super) fn hash_word(word: u64, seed: u64) -> u64 {
    let product = u128::from(word ^ seed) * 0xD6E8_FEB8_6659_FD93;
    (product as u64 ^ (product >> 64) as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

/// The keys of one block.
#[derive(Default)]
pub(super) struct KeyColumn {
    pub words: Vec<u64>,
    /// For each row with a long key, its bytes as a span of the block's text.
    pub cells: Vec<Cell>,
}

#[derive(Debug)]
struct KeyPart {
    expr: PhysicalExpr,
    /// The type as which both sides are compared.
    key_type: ColumnType,
    is_null_safe: bool,
}

#[derive(Debug)]
pub(super) struct JoinKeys {
    parts: Vec<KeyPart>,
    parse_options: ParseOptions,
}

impl JoinKeys {
    /// Compiles `exprs`, which are the keys of one side of `node`. A pair of keys compares by value if either is typed or
    /// computed.
    pub fn compile(exprs: &[Expr], node: &JoinNode, parse_options: &ParseOptions) -> Result<JoinKeys> {
        let compile_part = |(index, expr)| {
            let types = [&node.left_keys[index], &node.right_keys[index]].map(Expr::result_type);
            let key_type = select_key_type(types);
            let expr = PhysicalExpr::new(expr, parse_options)?;
            let expr = if is_numeric(key_type) { expr.into_numeric() } else { expr };
            Ok(KeyPart { expr, key_type, is_null_safe: node.null_safe_keys.contains(&index) })
        };
        let parts = exprs.iter().enumerate().map(compile_part).collect::<Result<_>>()?;
        Ok(JoinKeys { parts, parse_options: parse_options.clone() })
    }

    pub fn get_expr(&self, index: usize) -> &PhysicalExpr {
        &self.parts[index].expr
    }

    /// Overwrites `keys` with the key of each row. Without key expressions all rows have the same key. This may reject
    /// rows.
    pub fn evaluate(&self, block: &mut Block, keys: &mut KeyColumn) {
        match self.parts.as_slice() {
            [] => keys.words = vec![Cell::from_count(0).to_bits(); block.row_count()],
            [part] => self.evaluate_part(part, block, keys),
            parts => {
                let mut columns: Vec<_> = parts.iter().map(|_| KeyColumn::default()).collect();
                parts.iter().zip(&mut columns).for_each(|(part, column)| self.evaluate_part(part, block, column));
                combine_parts(&columns, block, keys);
            }
        }
    }

    fn evaluate_part(&self, part: &KeyPart, block: &mut Block, KeyColumn { words, cells }: &mut KeyColumn) {
        part.expr.eval(block, cells);
        let is_integer_or_null = |cell: Cell| cell.is_inline_integer() | cell.is_null();
        if is_numeric(part.key_type) && !are_all(cells, is_integer_or_null) {
            cells.iter_mut().for_each(|cell| *cell = parse_integer_key(*cell, &block.text).unwrap_or(*cell));
        }
        if !(is_numeric(part.key_type) && are_all(cells, is_integer_or_null)) {
            normalize_key_cells(block, cells, part.key_type, &self.parse_options);
        }
        let (null_word, text) = (if part.is_null_safe { NULL_SAFE_WORD } else { NULL_WORD }, &block.text);
        words.clear();
        words.extend(cells.iter().map(
            #[inline(always)]
            |&cell| encode_word(cell, text, null_word),
        ));
    }
}

/// Returns the type as which a pair of keys of `types` is compared.
fn select_key_type(types: [ColumnType; 2]) -> ColumnType {
    let find_other_type = || {
        let mut other_types = [ColumnType::BYTES, ColumnType::Boolean, ColumnType::INTERVAL].into_iter();
        other_types.find(|key_type| types.contains(key_type))
    };
    types.into_iter().find(|key_type| key_type.has_value_keys()).or_else(find_other_type).unwrap_or(ColumnType::STRING)
}

fn is_numeric(key_type: ColumnType) -> bool {
    matches!(key_type, ColumnType::Decimal | ColumnType::Double)
}

#[inline(always)]
fn encode_word(cell: Cell, text: &Buffer, null_word: u64) -> u64 {
    if !cell.is_span() {
        cell.to_bits()
    } else if let Some(integer) = parse_integer_key(cell, text) {
        integer.to_bits()
    } else if cell.to_bits() < Cell::text(0, 8).to_bits() {
        SHORT_TEXT_TAG | (cell.len() as u64) << 56 | text.load_u64(cell.start()) & ((1 << (8 * cell.len())) - 1)
    } else if cell.is_null() {
        null_word
    } else {
        hash_long_key(cell, text)
    }
}

/// The low bits of the word are the kind of `cell` plus one, so equal words and bytes imply equal keys.
#[inline(always)]
fn hash_long_key(cell: Cell, text: &Buffer) -> u64 {
    FixedState::default().hash_one(&text.padded()[cell.range()]) >> 5 << 4 | (cell.kind() as u64 + 1)
}

/// Returns the inline integer for a text cell of 1 to 16 digits without leading zeros.
#[inline(always)]
fn parse_integer_key(cell: Cell, text: &Buffer) -> Option<Cell> {
    // The kind's bits make this large for any cell other than text.
    let len = (cell.to_bits() >> 32) as usize;
    if !(1..=16).contains(&len) {
        return None;
    }
    let first_bytes = text.load_u64(cell.start());
    if first_bytes as u8 == b'0' && len > 1 {
        return None;
    }
    let value = match len {
        ..=8 => parse_digits(first_bytes, len)?,
        _ => {
            parse_digits(first_bytes, len - 8)? * 100_000_000 + parse_digits(text.load_u64(cell.start() + len - 8), 8)?
        }
    };
    Some(Cell::from_count(value))
}

/// Parses the first `len` of the 8 little-endian `bytes` as decimal digits.
#[inline(always)]
fn parse_digits(bytes: u64, len: usize) -> Option<u64> {
    const ONES: u64 = u64::MAX / 0xFF;
    let digits = (bytes ^ (0x30 * ONES)) << (64 - 8 * len);
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00FF_00FF_00FF_00FF;
    let quads = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_FFFF_0000_FFFF;
    ((digits.wrapping_add(0x76 * ONES) | digits) & (0x80 * ONES) == 0)
        .then_some(quads.wrapping_mul(10_000 << 32 | 1) >> 32)
}

/// Overwrites `keys` with the composite of `parts`, which is null where any part is.
fn combine_parts(parts: &[KeyColumn], block: &mut Block, keys: &mut KeyColumn) {
    let (mut packed_keys, base) = (Buffer::default(), block.text.len());
    keys.cells.resize(block.row_count(), Cell::NULL);
    keys.words.clear();
    keys.words.extend(keys.cells.iter_mut().enumerate().map(|(row, cell)| {
        if let [first, second] = parts {
            let [first, second] = [first, second].map(|part| part.words[row] ^ Cell::from_count(0).to_bits());
            if (first | second) >> INTEGER_PAIR_BITS == 0 {
                return INTEGER_PAIR_TAG | first << INTEGER_PAIR_BITS | second;
            }
        }
        if parts.iter().any(|part| part.words[row] == NULL_WORD) {
            return NULL_WORD;
        }
        let start = packed_keys.len();
        for KeyColumn { words, cells } in parts {
            let part = if is_long_key(words[row]) { cells[row] } else { Cell::from_bits(words[row]) };
            packed::pack_cell(part, &block.text, &mut packed_keys);
        }
        *cell = Cell::text(base + start, packed_keys.len() - start);
        hash_long_key(cell.with_start(start), &packed_keys)
    }));
    block.text.append(&packed_keys);
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn encode_text(text: &str) -> u64 {
        let mut block = Block::default();
        let cell = block.append_cell(Kind::Text, text.as_bytes());
        block.text.append(b"12345678");
        encode_word(cell, &block.text, NULL_WORD)
    }

    #[test]
    fn digits_without_leading_zeros_are_integers() {
        for value in [0, 7, 10, 99_999_999, 100_000_000, 9_876_543_210_012_345] {
            assert_eq!(encode_text(&value.to_string()), Cell::from_count(value).to_bits());
        }
    }

    #[test]
    fn different_texts_have_different_words() {
        let texts = [
            "",
            "\0",
            "0",
            "00",
            "07",
            "7",
            "7 ",
            "+7",
            "7:",
            "7/",
            "1234567a",
            "1234567890123456",
            "12345678901234567",
        ];
        let words: HashSet<_> = texts.into_iter().map(encode_text).chain([NULL_WORD]).collect();
        assert_eq!(words.len(), texts.len() + 1);
    }
}
