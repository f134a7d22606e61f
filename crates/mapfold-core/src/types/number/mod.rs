//! Decimal numbers: parsing, exact arithmetic and formatting.
//!
//! Only quotients and floats from typed formats are inexact. Computed numbers are always formatted with a decimal
//! point, because a downstream reader could parse a comma as a delimiter.

mod arithmetic;
mod formatter;
mod grouping;
mod lanes;
mod parser;
mod short_formatter;
#[cfg(test)]
mod tests;

pub use arithmetic::{compute_power_of_two, compute_ratio, compute_sqrt_ratio, divide_wide, round_float};
pub use bigdecimal::BigDecimal;
use bigdecimal::ToPrimitive;
pub use formatter::{format_float, write_decimal, write_float, write_json_number};
pub use grouping::{GroupedNumber, detect_grouping};
pub use lanes::{LANES, Lanes, ParsedWords};
pub(super) use parser::split_digits;
pub use parser::{
    DIGIT_LIMIT, DecimalMark, NumberParts, is_full_width_number, looks_numeric, parse, parse_float, parse_padded,
    parse_short,
};
pub(crate) use short_formatter::{format_short_decimal, format_short_double};

use serde::{Deserialize, Serialize};

/// An exact decimal or a float. `==` compares representations; [`Number::compare`] compares values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Number {
    /// `mantissa / 10^scale`.
    Small(i64, u32),
    /// An arbitrary-precision decimal, whose scale is never negative.
    Big(#[serde(with = "decimal_text")] BigDecimal),
    Float(f64),
}

/// Serializes a big decimal as plain text, which preserves its scale.
mod decimal_text {
    use bigdecimal::BigDecimal;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(value: &BigDecimal, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&value.to_plain_string())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BigDecimal, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// Every power of ten that fits in an `i64`.
pub const POWERS_OF_TEN: [i64; 19] = {
    let (mut powers, mut index) = ([1; 19], 1);
    while index < powers.len() {
        powers[index] = powers[index - 1] * 10;
        index += 1;
    }
    powers
};

/// The powers of ten that an `f64` represents exactly, padded so that any 5-bit index is in bounds.
const FLOAT_POWERS_OF_TEN: [f64; 32] = {
    let (mut powers, mut index) = ([1.0; 32], 1);
    while index <= MAX_EXACT_POWER as usize {
        powers[index] = powers[index - 1] * 10.0;
        index += 1;
    }
    powers
};
const MAX_EXACT_POWER: u32 = 22;

/// Returns the float nearest to `mantissa / 10^scale`, or `None` if one division does not determine it.
#[inline(always)]
pub fn convert_short_decimal(mantissa: i64, scale: u32) -> Option<f64> {
    ((mantissa.unsigned_abs() < 1 << 53) & (scale <= MAX_EXACT_POWER))
        .then_some(mantissa as f64 / FLOAT_POWERS_OF_TEN[scale as usize % 32])
}

/// Returns a mantissa of up to 15 digits and a scale whose value is that of the shortest round-trip text of `float`.
/// Returns `None` if that text has more digits, or if the magnitude is outside about 10^-8 to 10^15.
#[inline(always)]
pub fn find_short_decimal(float: f64) -> Option<(i64, u32)> {
    // 1233 / 4096 is just under log10(2), so this is the number of integer digits or one less.
    let digit_count = (((((float.to_bits() >> 52) & 0x7FF) as i64 - 1023) * 1233) >> 12) + 1;
    let scale = (15 - digit_count).clamp(1, MAX_EXACT_POWER.into()) as usize;
    let scale = scale - usize::from((float * FLOAT_POWERS_OF_TEN[scale % 32]).abs() >= 1e15);
    let power = FLOAT_POWERS_OF_TEN[scale % 32];
    let mantissa = (float * power + 0.5f64.copysign(float)) as i64;
    // No two decimals of up to 15 digits have the same nearest float.
    ((mantissa.unsigned_abs() < POWERS_OF_TEN[15] as u64) & (mantissa as f64 / power == float))
        .then_some((mantissa, scale as u32))
}

impl Number {
    /// Returns `mantissa / 10^scale` in the smallest representation that holds it.
    #[inline]
    pub fn from_i128(mantissa: i128, scale: u32) -> Number {
        match i64::try_from(mantissa) {
            Ok(small) => Number::Small(small, scale),
            Err(_) => Number::Big(BigDecimal::new(mantissa.into(), scale.into())),
        }
    }

    /// Returns the exact value at its scale. A float gives the value of its shortest round-trip text, or `None` if it
    /// is not finite.
    pub fn to_big_decimal(&self) -> Option<BigDecimal> {
        match self {
            Number::Small(mantissa, scale) => Some(BigDecimal::new((*mantissa).into(), (*scale).into())),
            Number::Big(big) => Some(big.clone()),
            Number::Float(float) => {
                parse(zmij::Buffer::new().format(*float).trim_end_matches(".0").as_bytes(), DecimalMark::Point)?
                    .to_big_decimal()
            }
        }
    }

    /// Converts a float to the value of its shortest round-trip text. Returns `None` if it is not finite.
    #[inline]
    pub fn to_exact(&self) -> Option<Number> {
        let Number::Float(float) = *self else { return Some(self.clone()) };
        parse(format_float(float, &mut [0; 40]), DecimalMark::Point)
    }

    /// Returns the value if it is an integer that fits in an `i128`.
    #[inline]
    pub fn to_i128(&self) -> Option<i128> {
        self.to_integer().map(i128::from).or_else(|| self.to_big_decimal().filter(BigDecimal::is_integer)?.to_i128())
    }

    /// Returns the nearest float.
    #[inline]
    pub fn to_f64(&self) -> f64 {
        match self {
            Number::Float(float) => *float,
            exact => compute_ratio(exact, &Number::Small(1, 0)),
        }
    }

    /// Returns the value if it is an integer that fits in an `i64`.
    #[inline]
    pub fn to_integer(&self) -> Option<i64> {
        match *self {
            Number::Small(mantissa, 0) => Some(mantissa),
            Number::Small(mantissa, scale @ ..=18) => {
                let power = POWERS_OF_TEN[scale as usize];
                (mantissa % power == 0).then_some(mantissa / power)
            }
            Number::Float(float) if float.abs() < 1e15 => Some(float as i64).filter(|&integer| integer as f64 == float),
            _ => self.to_big_decimal().filter(BigDecimal::is_integer)?.to_i64(),
        }
    }

    /// Returns the same value at its smallest scale.
    pub fn trim_zeros(&self) -> Number {
        match *self {
            Number::Small(mut mantissa, mut scale) => {
                while scale > 0 && mantissa % 10 == 0 {
                    (mantissa, scale) = (mantissa / 10, scale - 1);
                }
                Number::Small(mantissa, scale)
            }
            Number::Big(ref big) => big.normalized().into(),
            Number::Float(float) => Number::Float(float + 0.0),
        }
    }

    #[inline]
    pub fn is_zero(&self) -> bool {
        match self {
            Number::Small(mantissa, _) => *mantissa == 0,
            Number::Big(big) => bigdecimal::Zero::is_zero(big),
            Number::Float(float) => *float == 0.0,
        }
    }

    pub fn is_finite(&self) -> bool {
        !matches!(self, Number::Float(float) if !float.is_finite())
    }
}

impl From<BigDecimal> for Number {
    fn from(big: BigDecimal) -> Number {
        let big = if big.fractional_digit_count() < 0 { big.with_scale(0) } else { big };
        let (mantissa, scale) = big.as_bigint_and_scale();
        match (mantissa.to_i64(), u32::try_from(scale)) {
            (Some(mantissa), Ok(scale)) => Number::Small(mantissa, scale),
            _ => Number::Big(big),
        }
    }
}
