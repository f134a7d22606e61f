//! Detects in constant space whether two different texts of a column may denote one value.

use serde::{Deserialize, Serialize};

use super::text_form::TextForm;

/// A mergeable summary of the notations of texts that have one [`TextForm`].
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct NotationSet {
    /// One bit for each notation, apart from the number of fractional digits.
    styles: u32,
    /// Bit `n` is set if a text has `n` fractional digits.
    scales: u32,
    /// Bit `n` is set if a text with more than `n` fractional digits has only zeros after the first `n`.
    reducible_scales: u32,
}

impl NotationSet {
    /// Adds `text`, which has `form`.
    pub fn add_text(&mut self, text: &[u8], form: TextForm) {
        let after_mark = text.iter().position(|byte| matches!(byte, b'.' | b',')).map_or(text.len(), |index| index + 1);
        let scale = text[after_mark..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        let zero_count = text[after_mark..][..scale].iter().rev().take_while(|&&digit| digit == b'0').count();
        // An exponent gives every number several notations.
        if scale >= u32::BITS as usize || form == TextForm::Number && text.iter().any(u8::is_ascii_alphabetic) {
            self.styles = u32::MAX;
            return;
        }
        self.scales |= 1 << scale;
        self.reducible_scales |= (1 << scale) - (1 << (scale - zero_count));
        self.styles |= 1
            << match form {
                TextForm::Number | TextForm::Date => 0,
                TextForm::Boolean(_) => text[..2].iter().filter(|byte| byte.is_ascii_uppercase()).count(),
                TextForm::WallClock | TextForm::UtcTimestamp => {
                    let after_minutes = &text["2024-03-01 10:00".len()..];
                    // Each notation of UTC has another length, of at most 6.
                    let zone_len = after_minutes.iter().skip_while(|byte| b"0123456789:.".contains(byte)).count();
                    4 * zone_len
                        + 2 * usize::from(after_minutes.starts_with(b":"))
                        + usize::from(text["2024-03-01".len()] == b'T')
                }
            };
    }

    pub fn merge(&mut self, other: NotationSet) {
        self.styles |= other.styles;
        self.scales |= other.scales;
        self.reducible_scales |= other.reducible_scales;
    }

    /// Returns false if different texts are certain to denote different values.
    pub fn is_ambiguous(self) -> bool {
        self.styles.count_ones() > 1 || self.scales & self.reducible_scales != 0
    }
}
