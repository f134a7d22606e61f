//! Sets of bytes that hold either all non-ASCII bytes or none, and their SIMD lookup tables.

use std::ops::{BitOrAssign, Not, RangeInclusive};

use fearless_simd::prelude::*;
use fearless_simd::{mask8x32, u8x32};

use crate::format::simd_text::ByteClass;

#[derive(Clone, Copy, Default)]
pub struct ByteSet {
    /// Bit `b` is set if the ASCII byte `b` is a member.
    pub ascii: u128,
    pub has_non_ascii: bool,
}

impl ByteSet {
    pub const ALL: ByteSet = ByteSet { ascii: u128::MAX, has_non_ascii: true };

    /// Returns the smallest set that holds `range`, which is of bytes or of code points.
    pub fn from_range(range: RangeInclusive<u32>) -> ByteSet {
        let mask_from = |first: u32| u128::MAX.checked_shl(first).unwrap_or(0);
        ByteSet { ascii: mask_from(*range.start()) & !mask_from(range.end() + 1), has_non_ascii: *range.end() >= 0x80 }
    }

    pub fn intersects(self, other: ByteSet) -> bool {
        self.ascii & other.ascii != 0 || self.has_non_ascii && other.has_non_ascii
    }

    /// Returns the ASCII members if they are one non-empty range.
    pub fn to_ascii_range(self) -> Option<RangeInclusive<u8>> {
        let (first, last) = (self.ascii.trailing_zeros(), self.ascii.checked_ilog2()?);
        (self.ascii.count_ones() == last - first + 1).then_some(first as u8..=last as u8)
    }
}

impl BitOrAssign for ByteSet {
    fn bitor_assign(&mut self, other: ByteSet) {
        self.ascii |= other.ascii;
        self.has_non_ascii |= other.has_non_ascii;
    }
}

impl Not for ByteSet {
    type Output = ByteSet;

    fn not(self) -> ByteSet {
        ByteSet { ascii: !self.ascii, has_non_ascii: !self.has_non_ascii }
    }
}

/// A [`ByteSet`] as a lookup table for SIMD shuffles.
pub struct ByteSetTable {
    /// For each low nibble, a bitmask of the high nibbles that complete a listed byte. It is repeated for both lanes.
    /// Only ASCII bytes can be listed, so these are the non-members if the set has the non-ASCII bytes.
    listed_bytes: [u8; 32],
    /// 0xFF if the listed bytes are the members, and otherwise 0.
    inversion: u8,
}

impl From<ByteSet> for ByteSetTable {
    fn from(set: ByteSet) -> ByteSetTable {
        let (listed, inversion) = if set.has_non_ascii { (!set.ascii, 0) } else { (set.ascii, u8::MAX) };
        let build_entry = |index: usize| {
            (0..8).map(|high_nibble| ((listed >> (16 * high_nibble + index % 16)) as u8 & 1) << high_nibble).sum()
        };
        ByteSetTable { listed_bytes: std::array::from_fn(build_entry), inversion }
    }
}

impl ByteClass for &ByteSetTable {
    #[inline(always)]
    fn match_bytes<S: Simd>(self, bytes: u8x32<S>) -> mask8x32<S> {
        const HIGH_NIBBLE_BITS: [[u8; 8]; 4] =
            [[1, 2, 4, 8, 16, 32, 64, 128], [0; 8], [1, 2, 4, 8, 16, 32, 64, 128], [0; 8]];
        let entries = u8x32::from_slice(bytes.simd, &self.listed_bytes).swizzle_dyn_within_blocks(bytes & 0x0F);
        let bits = u8x32::from_slice(bytes.simd, HIGH_NIBBLE_BITS.as_flattened()).swizzle_dyn_within_blocks(bytes >> 4);
        (entries & bits).simd_eq(0) ^ u8x32::splat(bytes.simd, self.inversion).simd_eq(u8::MAX)
    }
}
