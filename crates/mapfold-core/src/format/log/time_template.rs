//! Tests whether a timestamp has a fixed form, with one SIMD comparison.

use fearless_simd::prelude::*;
use fearless_simd::u8x32;

use crate::format::simd_text::SimdText;

/// A range of allowed values for each of up to 32 bytes.
#[derive(Default)]
pub struct TimeTemplate {
    lower_bounds: [u8; 32],
    range_widths: [u8; 32],
    pub len: usize,
}

impl TimeTemplate {
    /// In `template`, `0` matches a digit, `?` matches any byte, and any other byte matches itself.
    pub const fn new(template: &str) -> TimeTemplate {
        let (mut lower_bounds, mut range_widths, mut index) = ([0; 32], [u8::MAX; 32], 0);
        while index < template.len() {
            let byte = template.as_bytes()[index];
            if byte != b'?' {
                (lower_bounds[index], range_widths[index]) = (byte, if byte == b'0' { 9 } else { 0 });
            }
            index += 1;
        }
        TimeTemplate { lower_bounds, range_widths, len: template.len() }
    }

    #[inline(always)]
    pub fn matches_at<S: Simd>(&self, input: SimdText<'_, S>, offset: usize) -> bool {
        let distances = input.load(offset) - u8x32::from_slice(input.simd, &self.lower_bounds);
        !distances.simd_gt(u8x32::from_slice(input.simd, &self.range_widths)).any_true()
    }
}
