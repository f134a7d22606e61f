//! Multi-column sort keys. A key is an 8-byte head followed by a suffix, which ends with the row's input position.

use fearless_simd::{Level, dispatch};

use crate::Result;
use crate::block::{Block, Cell, are_all};
use crate::buffer::Buffer;
use crate::expr::sort_key::{EncodedKeys, SortKeyEncoder};
use crate::io::input::ROW_BITS;
use crate::plan::{RowOrder, SortKey};
use crate::spill::FixedKeys;
use crate::types::{ParseOptions, key};

/// A total order on rows: by a list of expressions, then by input position.
pub struct SortOrder {
    /// The encoder of each sort expression, and whether it is descending.
    encoders: Vec<(SortKeyEncoder, bool)>,
    /// For each sort expression, whether [`SortOrder::push_key`] writes [narrow](key::narrow) keys.
    is_narrow: Vec<bool>,
    /// For each sort expression, the head of a null before any inversion.
    null_heads: Vec<u64>,
    reverse_position: bool,
}

/// The sort keys of one block.
#[derive(Default)]
pub struct SortKeys {
    /// The keys of each sort expression. For a descending one, the heads are already inverted but the tails are not.
    encoded_keys: Vec<EncodedKeys>,
    /// The first eight bytes of each key.
    pub heads: Vec<u64>,
    /// The narrow keys of each sort expression; empty for an expression that does not use them.
    narrow_keys: Vec<Vec<u32>>,
}

impl SortKeys {
    /// Returns true if the key of the first sort expression continues after the head of `row`.
    #[inline(always)]
    pub fn has_first_tail(&self, row: usize) -> bool {
        self.encoded_keys.first().is_some_and(|first| first.tails[row] != Cell::EMPTY)
    }
}

impl SortOrder {
    pub fn new(order: &RowOrder, parse_options: &ParseOptions) -> Result<SortOrder> {
        let create_encoder =
            |key: &SortKey| Ok((SortKeyEncoder::new(&key.expr, key.collation, parse_options)?, key.descending));
        let get_null_head = |key: &SortKey| {
            let nulls_first = key.nulls_first.unwrap_or(!order.nulls_last && !key.descending);
            if nulls_first == key.descending { u64::MAX } else { key::NULL }
        };
        Ok(SortOrder {
            encoders: order.keys.iter().map(create_encoder).collect::<Result<_>>()?,
            is_narrow: vec![false; order.keys.len()],
            null_heads: order.keys.iter().map(get_null_head).collect(),
            reverse_position: order.reverse_position,
        })
    }

    /// Enables narrow keys for the sort expressions for which `is_narrow` is true. [`SortKeys::heads`] and
    /// [`SortOrder::push_suffix`] are then unavailable.
    pub fn with_narrow_keys(self, is_narrow: &[bool]) -> SortOrder {
        SortOrder { is_narrow: is_narrow.to_vec(), ..self }
    }

    /// Computes the sort keys of `block` into `keys`. This may reject rows.
    pub fn evaluate(&self, block: &mut Block, keys: &mut SortKeys) {
        keys.encoded_keys.resize_with(self.encoders.len(), EncodedKeys::default);
        keys.narrow_keys.resize_with(self.encoders.len(), Vec::new);
        for (index, ((encoder, is_descending), encoded_keys)) in
            self.encoders.iter().zip(&mut keys.encoded_keys).enumerate()
        {
            let null_head = self.null_heads[index];
            let (narrow, invert_mask) = (&mut keys.narrow_keys[index], u64::from(*is_descending).wrapping_neg());
            if self.is_narrow[index] && encoder.abbreviate_block(block, narrow) {
                narrow.iter_mut().for_each(|narrow| *narrow ^= invert_mask as u32);
                continue;
            }
            encoder.encode_block(block, encoded_keys);
            narrow.resize(if self.is_narrow[index] { block.row_count() } else { 0 }, 0);
            dispatch!(Level::new(), _simd => apply_direction(&mut encoded_keys.heads, narrow, null_head, invert_mask));
        }
        match keys.encoded_keys.first_mut() {
            Some(first) => std::mem::swap(&mut keys.heads, &mut first.heads),
            None => keys.heads = (0..block.row_count()).map(|row| self.encode_position(block, row)).collect(),
        }
    }

    #[inline(always)]
    fn encode_position(&self, block: &Block, row: usize) -> u64 {
        if self.reverse_position { !block.get_position(row) } else { block.get_position(row) }
    }

    /// Appends the part of the key of `row` that follows its head. The last 8 bytes of the full key are the position.
    #[inline(always)]
    pub fn push_suffix(&self, keys: &SortKeys, block: &Block, row: usize, out: &mut Buffer) {
        for (index, (encoded_keys, (_, is_descending))) in keys.encoded_keys.iter().zip(&self.encoders).enumerate() {
            if index > 0 {
                out.append(&encoded_keys.heads[row].to_be_bytes());
            }
            push_tail(encoded_keys.tails[row], block, *is_descending, out);
        }
        if !self.encoders.is_empty() {
            out.append(&self.encode_position(block, row).to_be_bytes());
        }
    }

    /// Returns true if the first sort expression alone puts `row` after a key that has the same head and this `suffix`.
    #[inline(always)]
    pub fn is_tail_after(&self, keys: &SortKeys, block: &Block, row: usize, suffix: &[u8]) -> bool {
        let (tail, is_descending) = (keys.encoded_keys[0].tails[row], self.encoders[0].1);
        let (invert_mask, len) = (u64::from(is_descending).wrapping_neg(), tail.len().min(suffix.len()));
        let (words, rest) = suffix[..len].as_chunks::<8>();
        let load_own = |index: usize| block.text.load_u64(tail.start() + 8 * index).swap_bytes() ^ invert_mask;
        for (index, &word) in words.iter().enumerate() {
            if load_own(index) != u64::from_be_bytes(word) {
                return load_own(index) > u64::from_be_bytes(word);
            }
        }
        let get_prefix = |word: u64| word.unbounded_shr(8 * (8 - rest.len() as u32));
        get_prefix(load_own(words.len())) > rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte))
    }

    /// Appends the full key of `row` in a compact encoding that has no fixed-size head.
    #[inline(always)]
    pub fn push_key(&self, keys: &SortKeys, block: &Block, row: usize, out: &mut Buffer) {
        self.push_values(keys, block, row, out);
        push_position(self.encode_position(block, row), out);
    }

    /// Like [`SortOrder::push_key`], without the position.
    #[inline(always)]
    pub fn push_values(&self, keys: &SortKeys, block: &Block, row: usize, out: &mut Buffer) {
        for (index, (narrow, (_, is_descending))) in keys.narrow_keys.iter().zip(&self.encoders).enumerate() {
            if let Some(narrow) = narrow.get(row) {
                out.append(&narrow.to_be_bytes());
                if narrow % 2 == u32::from(*is_descending) {
                    continue;
                }
            }
            out.append(&if index == 0 { &keys.heads } else { &keys.encoded_keys[index].heads }[row].to_be_bytes());
            push_tail(keys.encoded_keys[index].tails[row], block, *is_descending, out);
        }
    }

    /// Appends to `out` what [`SortOrder::push_key`] does for each row. Returns false unless the lengths are equal and fit.
    pub fn push_fixed_keys(&self, keys: &SortKeys, block: &Block, out: &mut FixedKeys) -> bool {
        !self.reverse_position && self.push_fixed_values(keys, out) && push_fixed_positions(block, out)
    }

    /// Like [`SortOrder::push_fixed_keys`], without the positions.
    pub fn push_fixed_values(&self, keys: &SortKeys, out: &mut FixedKeys) -> bool {
        keys.narrow_keys.iter().zip(&self.encoders).enumerate().all(|(index, (narrow, (_, is_descending)))| {
            let EncodedKeys { heads, tails } = &keys.encoded_keys[index];
            if narrow.is_empty() {
                let heads = if index == 0 { &keys.heads } else { heads };
                return are_all(tails, |tail| tail == Cell::EMPTY)
                    && out.push_parts(heads.iter().map(|head| head.to_be_bytes()));
            }
            narrow.iter().fold(0, |bits, narrow| bits | (narrow ^ u32::from(*is_descending))).is_multiple_of(2)
                && out.push_parts(narrow.iter().map(|narrow| narrow.to_be_bytes()))
        })
    }
}

/// Appends to `out` what [`push_position`] does for each row of `block`. Returns false unless the lengths are equal and fit.
pub fn push_fixed_positions(block: &Block, out: &mut FixedKeys) -> bool {
    let last_row = block.row_count().saturating_sub(1);
    let [first, last] = [0, last_row].map(|row| {
        let mut bytes = Buffer::default();
        push_position(block.get_position(row), &mut bytes);
        bytes
    });
    let Some(((prefix, &low), (last_prefix, &last_low))) = first.split_last_chunk().zip(last.split_last_chunk()) else {
        return false;
    };
    let range = u32::from_be_bytes(low)..=u32::from_be_bytes(last_low);
    prefix == last_prefix
        && range.end().checked_sub(*range.start()) == Some(last_row as u32)
        && out.push_constant(prefix)
        && out.push_parts((0..=last_row as u32).map(|row| (range.start() + row).to_be_bytes()))
}

/// Appends `position` in an order-preserving encoding, which usually takes four bytes.
#[inline(always)]
pub fn push_position(position: u64, out: &mut Buffer) {
    let parts = [position >> ROW_BITS, position & ((1 << ROW_BITS) - 1)];
    if parts[0].max(parts[1]) < 0xFFFF {
        return out.append(&((parts[0] << 16 | parts[1]) as u32).to_be_bytes());
    }
    for part in parts {
        out.append(&(part.min(0xFFFF) as u16).to_be_bytes());
        if part >= 0xFFFF {
            out.append(&part.to_be_bytes()[3..]);
        }
    }
}

/// Replaces the heads of nulls with `null_head`, computes the `narrow` keys if any, and XORs both with `invert_mask`.
#[inline(always)]
fn apply_direction(heads: &mut [u64], narrow: &mut [u32], null_head: u64, invert_mask: u64) {
    heads.iter_mut().for_each(|head| *head = if *head == key::NULL { null_head } else { *head } ^ invert_mask);
    for (narrow, head) in narrow.iter_mut().zip(heads) {
        *narrow = key::abbreviate_head(*head ^ invert_mask) ^ invert_mask as u32;
    }
}

#[inline(always)]
fn push_tail(tail: Cell, block: &Block, is_descending: bool, out: &mut Buffer) {
    if tail != Cell::EMPTY {
        let start = out.len();
        out.append_padded(&block.text.padded()[tail.start()..], tail.len());
        if is_descending {
            key::invert(&mut out[start..]);
        }
    }
}
