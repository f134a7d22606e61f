//! SIMD searches over padded text, 32 bytes per step, for parsers that skip to the next structural byte.
//!
//! A search may read 32 bytes past the end of its range, but ignores matches there.

use fearless_simd::prelude::*;
use fearless_simd::{mask8x32, u8x32};

/// A set of byte values to search for.
pub trait ByteClass: Copy {
    fn match_bytes<S: Simd>(self, bytes: u8x32<S>) -> mask8x32<S>;
}

impl ByteClass for u8 {
    #[inline(always)]
    fn match_bytes<S: Simd>(self, bytes: u8x32<S>) -> mask8x32<S> {
        bytes.simd_eq(self)
    }
}

/// The union of two classes.
impl<A: ByteClass, B: ByteClass> ByteClass for (A, B) {
    #[inline(always)]
    fn match_bytes<S: Simd>(self, bytes: u8x32<S>) -> mask8x32<S> {
        self.0.match_bytes(bytes) | self.1.match_bytes(bytes)
    }
}

/// ASCII control characters below 0x20.
#[derive(Clone, Copy)]
pub struct Control;

impl ByteClass for Control {
    #[inline(always)]
    fn match_bytes<S: Simd>(self, bytes: u8x32<S>) -> mask8x32<S> {
        bytes.simd_lt(b' ')
    }
}

/// A space or an ASCII control character below it.
#[derive(Clone, Copy)]
pub struct SpaceOrControl;

impl ByteClass for SpaceOrControl {
    #[inline(always)]
    fn match_bytes<S: Simd>(self, bytes: u8x32<S>) -> mask8x32<S> {
        bytes.simd_le(b' ')
    }
}

#[derive(Clone, Copy)]
pub struct NotDigit;

impl ByteClass for NotDigit {
    #[inline(always)]
    fn match_bytes<S: Simd>(self, bytes: u8x32<S>) -> mask8x32<S> {
        (bytes - b'0').simd_gt(9)
    }
}

/// Returns the bitmask in which each bit is the XOR of the bits of `mask` up to and including its own.
#[inline(always)]
pub fn compute_prefix_parity(mask: u64) -> u64 {
    [1, 2, 4, 8, 16, 32].into_iter().fold(mask, |parity, shift| parity ^ parity << shift)
}

/// Text with [`PAD`](crate::buffer::PAD) readable bytes past every offset passed to its methods.
#[derive(Clone, Copy)]
pub struct SimdText<'a, S> {
    pub simd: S,
    pub text: &'a [u8],
}

impl<S: Simd> SimdText<'_, S> {
    #[inline(always)]
    pub fn load(self, offset: usize) -> u8x32<S> {
        u8x32::from_slice(self.simd, &self.text[offset..offset + 32])
    }

    /// Returns a bitmask in which bit `i` is set if the byte at `offset + i` is in `class`.
    #[inline(always)]
    pub fn match_mask(self, class: impl ByteClass, offset: usize) -> u32 {
        class.match_bytes(self.load(offset)).to_bitmask() as u32
    }

    /// Like [`SimdText::match_mask`], for 64 bytes.
    #[inline(always)]
    pub fn match_wide_mask(self, class: impl ByteClass, offset: usize) -> u64 {
        u64::from(self.match_mask(class, offset + 32)) << 32 | u64::from(self.match_mask(class, offset))
    }

    /// Returns the offset of the first byte in `offset..end` that is in `class`, or `end` if there is none.
    #[inline(always)]
    pub fn find(self, class: impl ByteClass, mut offset: usize, end: usize) -> usize {
        loop {
            let matches = self.match_mask(class, offset);
            if matches != 0 {
                return end.min(offset + matches.trailing_zeros() as usize);
            }
            offset += 32;
            if offset >= end {
                return end;
            }
        }
    }

    /// Returns the offset of the last byte in `start..end` that is in `class`.
    #[inline(always)]
    pub fn find_last(self, class: impl ByteClass, start: usize, mut end: usize) -> Option<usize> {
        while start < end {
            let offset = end.saturating_sub(32).max(start);
            let matches = self.match_mask(class, offset) & u32::MAX >> (32 - (end - offset));
            if matches != 0 {
                return Some(offset + matches.ilog2() as usize);
            }
            end = offset;
        }
        None
    }

    /// Returns true if the `len` bytes at offsets `left` and `right` are equal.
    #[inline(always)]
    pub fn ranges_equal(self, left: usize, right: usize, len: usize) -> bool {
        if len > 32 {
            return self.text[left..left + len] == self.text[right..right + len];
        }
        self.load(left).simd_eq(self.load(right)).to_bitmask().trailing_ones() as usize >= len
    }
}
