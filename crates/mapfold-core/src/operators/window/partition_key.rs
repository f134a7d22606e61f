//! Encodes the partition keys of a window.

use fearless_simd::{Level, dispatch};

use super::inputs::Equality;
use crate::block::{Block, Cell};
use crate::buffer::Buffer;
use crate::expr::{PhysicalExpr, sort_key::abbreviate_integers};
use crate::spill::FixedKeys;
use crate::types::{ParseOptions, key};

pub(super) struct PartitionKey {
    pub expr: PhysicalExpr,
    pub equality: Equality,
    /// Whether the key is preceded by its [abbreviation](key::abbreviate_head), which replaces a small integer.
    pub is_narrow: bool,
}

/// One partition key of the rows of a block.
#[derive(Default)]
pub(super) struct EncodedPartitionKeys {
    cells: Vec<Cell>,
    bytes: Buffer,
    /// The offset of each row's key in `bytes`, and then their end.
    offsets: Vec<usize>,
    heads: Vec<u64>,
    abbreviations: Vec<u32>,
}

impl PartitionKey {
    pub fn encode_block(&self, block: &mut Block, parse_options: &ParseOptions, keys: &mut EncodedPartitionKeys) {
        let EncodedPartitionKeys { cells, bytes, offsets, heads, abbreviations } = keys;
        self.expr.eval(block, cells);
        if self.is_narrow
            && self.equality != Equality::Bytes
            && abbreviate_integers(cells, &block.text, parse_options, abbreviations)
        {
            return;
        }
        bytes.clear();
        offsets.clear();
        offsets.push(0);
        offsets.extend(cells.iter().map(|&cell| {
            self.equality.push_key(cell, &block.text, parse_options, bytes);
            bytes.len()
        }));
        if self.is_narrow {
            heads.clear();
            heads.extend(offsets[..cells.len()].iter().map(|&offset| bytes.load_u64(offset).swap_bytes()));
            abbreviations.resize(cells.len(), 0);
            dispatch!(Level::new(), _simd => for (abbreviation, &head) in abbreviations.iter_mut().zip(&*heads) {
                *abbreviation = key::abbreviate_head(head);
            });
        }
    }
}

impl EncodedPartitionKeys {
    /// Appends each row's key to `out`. Returns false unless their lengths are equal and fit.
    pub fn push_fixed_keys(&self, out: &mut FixedKeys) -> bool {
        if self.abbreviations.is_empty() {
            let heads = self.bytes.as_chunks::<8>().0.iter().copied();
            return self.bytes.len() == 8 * self.cells.len() && out.push_parts(heads);
        }
        self.abbreviations.iter().fold(0, |bits, abbreviation| bits | abbreviation).is_multiple_of(2)
            && out.push_parts(self.abbreviations.iter().map(|abbreviation| abbreviation.to_be_bytes()))
    }

    #[inline(always)]
    pub fn push_key(&self, row: usize, out: &mut Buffer) {
        if let Some(abbreviation) = self.abbreviations.get(row) {
            out.append(&abbreviation.to_be_bytes());
            if abbreviation.is_multiple_of(2) {
                return;
            }
        }
        out.append_padded(&self.bytes.padded()[self.offsets[row]..], self.offsets[row + 1] - self.offsets[row]);
    }
}
