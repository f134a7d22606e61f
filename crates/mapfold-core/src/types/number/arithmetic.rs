//! Exact decimal arithmetic, in machine integers unless they overflow. A float operand makes the result a float.
//!
//! The scale of a sum, difference or remainder is the larger operand scale. That of a product is the sum of the scales.

use std::cmp::Ordering;

use bigdecimal::num_bigint::BigInt;
use bigdecimal::{BigDecimal, RoundingMode, Signed, ToPrimitive, Zero};

use super::Number::{self, Big, Float, Small};
use super::POWERS_OF_TEN;

/// Returns the mantissas of `a` and `b` at a common scale, and that scale. Each is below 2^123, so their sum cannot
/// overflow.
#[inline(always)]
fn align_scales(a: &Number, b: &Number) -> Option<(i128, i128, u32)> {
    let (&Small(a, a_scale), &Small(b, b_scale)) = (a, b) else { return None };
    let scale = a_scale.max(b_scale);
    let scale_up =
        |mantissa, exponent: u32| Some(i128::from(mantissa) * i128::from(*POWERS_OF_TEN.get(exponent as usize)?));
    Some((scale_up(a, scale - a_scale)?, scale_up(b, scale - b_scale)?, scale))
}

/// Returns the mantissa and scale of `number`, or `None` for a float.
fn to_exact_parts(number: &Number) -> Option<(BigInt, i64)> {
    if matches!(number, Float(_)) { None } else { number.to_big_decimal().map(BigDecimal::into_bigint_and_scale) }
}

fn align_scales_big(a: &Number, b: &Number) -> Option<(BigInt, BigInt, i64)> {
    if matches!(a, Float(_)) || matches!(b, Float(_)) {
        return None;
    }
    let ((a, a_scale), (b, b_scale)) = (to_exact_parts(a)?, to_exact_parts(b)?);
    let scale = a_scale.max(b_scale);
    let scale_up = |mantissa, exponent: i64| mantissa * BigInt::from(10).pow(exponent as u32);
    Some((scale_up(a, scale - a_scale), scale_up(b, scale - b_scale), scale))
}

#[inline(never)]
fn apply_slow(a: &Number, b: &Number, big: fn(BigInt, BigInt) -> BigInt, float: fn(f64, f64) -> f64) -> Number {
    match align_scales_big(a, b) {
        Some((a, b, scale)) => BigDecimal::new(big(a, b), scale).into(),
        None => normalize_float(float(a.to_f64(), b.to_f64())),
    }
}

/// Wraps a computed `float`. Adding zero normalizes `-0` to `0`.
fn normalize_float(float: f64) -> Number {
    Float(float + 0.0)
}

impl Number {
    #[inline(always)]
    pub fn add(&self, other: &Number) -> Number {
        match align_scales(self, other) {
            Some((a, b, scale)) => Number::from_i128(a + b, scale),
            None => apply_slow(self, other, |a, b| a + b, |a, b| a + b),
        }
    }

    #[inline(always)]
    pub fn subtract(&self, other: &Number) -> Number {
        match align_scales(self, other) {
            Some((a, b, scale)) => Number::from_i128(a - b, scale),
            None => apply_slow(self, other, |a, b| a - b, |a, b| a - b),
        }
    }

    #[inline(always)]
    pub fn multiply(&self, other: &Number) -> Number {
        match (self, other) {
            (&Small(a, a_scale), &Small(b, b_scale)) => {
                Number::from_i128(i128::from(a) * i128::from(b), a_scale + b_scale)
            }
            _ => self.multiply_slow(other),
        }
    }

    fn multiply_slow(&self, other: &Number) -> Number {
        if !matches!(other, Float(_))
            && let Some(((a, a_scale), (b, b_scale))) =
                to_exact_parts(self).and_then(|a| Some((a, to_exact_parts(other)?)))
        {
            return BigDecimal::new(a * b, a_scale + b_scale).into();
        }
        normalize_float(self.to_f64() * other.to_f64())
    }

    /// Returns the quotient as a float, or `None` if `other` is zero.
    #[inline]
    pub fn divide(&self, other: &Number) -> Option<Number> {
        (!other.is_zero()).then(|| normalize_float(compute_ratio(self, other)))
    }

    /// Returns the remainder, which has the sign of `self`, or `None` if `other` is zero.
    #[inline(always)]
    pub fn modulo(&self, other: &Number) -> Option<Number> {
        Some(match (self, other) {
            _ if other.is_zero() => return None,
            (&Small(a, 0), &Small(b, 0)) => Small(a.wrapping_rem(b), 0),
            _ => match align_scales(self, other) {
                Some((a, b, scale)) => Number::from_i128(a % b, scale),
                None => apply_slow(self, other, |a, b| a % b, |a, b| a % b),
            },
        })
    }

    #[inline]
    pub fn negate(&self) -> Number {
        Small(0, 0).subtract(self)
    }

    #[inline]
    pub fn abs(&self) -> Number {
        match self {
            Float(float) => Float(float.abs()),
            _ if self.compare(&Small(0, 0)).is_lt() => self.negate(),
            _ => self.clone(),
        }
    }

    /// Compares by value. A float has the value of its shortest round-trip text, and `NaN` is the greatest value.
    #[inline]
    pub fn compare(&self, other: &Number) -> Ordering {
        if let Some((a, b, _)) = align_scales(self, other) {
            return a.cmp(&b);
        }
        let non_finite_rank = |number: &Number| match number {
            Float(float) if float.is_nan() => 2,
            Float(float) if float.is_infinite() => float.signum() as i8,
            _ => 0,
        };
        match (self, other) {
            (Float(a), Float(b)) if a.is_finite() && b.is_finite() => (a + 0.0).total_cmp(&(b + 0.0)),
            // Rounding to a float is monotonic, and preserves zero.
            (Float(a), exact @ Small(..)) if a.is_finite() && (*a != exact.to_f64() || exact.is_zero()) => {
                (a + 0.0).total_cmp(&(exact.to_f64() + 0.0))
            }
            (Small(..), Float(_)) => other.compare(self).reverse(),
            _ => non_finite_rank(self)
                .cmp(&non_finite_rank(other))
                .then_with(|| self.to_big_decimal().cmp(&other.to_big_decimal())),
        }
    }

    #[inline]
    pub fn floor(&self) -> Number {
        match *self {
            Small(mantissa, scale @ ..=18) => Small(mantissa.div_euclid(POWERS_OF_TEN[scale as usize]), 0),
            Float(float) => normalize_float(float.floor()),
            _ => self.rescale(0, RoundingMode::Floor),
        }
    }

    /// Rounds half away from zero to at most `decimals` places. A negative `decimals` rounds to tens, hundreds and so
    /// on.
    #[inline]
    pub fn round(&self, decimals: i32) -> Number {
        match *self {
            Small(_, scale) if i64::from(decimals) >= i64::from(scale) => self.clone(),
            Big(ref big) if i64::from(decimals) >= big.fractional_digit_count() => self.clone(),
            Small(mantissa, scale @ ..=18) if decimals >= 0 => {
                let unit = POWERS_OF_TEN[(scale - decimals as u32) as usize];
                Small(mantissa / unit + mantissa % unit * 2 / unit, decimals as u32)
            }
            Float(float) => normalize_float(round_float(float, decimals)),
            _ => self.rescale(decimals.into(), RoundingMode::HalfUp),
        }
    }

    fn rescale(&self, scale: i64, mode: RoundingMode) -> Number {
        match self.to_big_decimal() {
            Some(big) if -scale <= big.digits() as i64 => big.with_scale_round(scale, mode).into(),
            _ => Small(0, 0),
        }
    }
}

/// Rounds the float product of `float` and 10^`decimals`, with halves away from zero, and scales it back.
#[inline]
pub fn round_float(float: f64, decimals: i32) -> f64 {
    let exponent = decimals.saturating_abs();
    let unit = POWERS_OF_TEN.get(exponent as usize).map_or_else(|| 10f64.powi(exponent), |&power| power as f64);
    let (rounded, fallback) = match decimals {
        0.. => ((float * unit).round() / unit, float),
        _ => ((float / unit).round() * unit, if float.is_finite() { 0.0 } else { float }),
    };
    if rounded.is_finite() { rounded } else { fallback }
}

/// Returns `numerator / denominator` as a float, correctly rounded if both operands are exact.
#[inline]
pub fn compute_ratio(numerator: &Number, denominator: &Number) -> f64 {
    match align_scales(numerator, denominator) {
        Some((a, b, _)) if (a.unsigned_abs() | b.unsigned_abs()) < 1 << 53 => a as i64 as f64 / b as i64 as f64,
        _ => compute_ratio_slow(numerator, denominator),
    }
}

/// Returns 2^`power`, clamped to the normal floats and infinity.
#[inline(always)]
pub fn compute_power_of_two(power: i64) -> f64 {
    f64::from_bits(((power.clamp(-1022, 1024) + 1023) as u64) << 52)
}

/// Returns the float nearest to `a / b`. Neither may be zero, and the magnitude of `b` must be below 2^72.
///
/// It divides to more bits than a float has and sets a sticky bit for any remainder, so the result is rounded once.
#[inline]
pub fn divide_wide(a: i128, b: i128) -> f64 {
    let shift = a.unsigned_abs().leading_zeros();
    let (dividend, divisor) = (a.unsigned_abs() << shift, b.unsigned_abs());
    let quotient = (dividend / divisor) | u128::from(dividend % divisor != 0);
    quotient as f64 * compute_power_of_two(-i64::from(shift)) * (a.signum() * b.signum()) as f64
}

fn compute_ratio_slow(numerator: &Number, denominator: &Number) -> f64 {
    if let Some((a, b, _)) = align_scales(numerator, denominator)
        && a != 0
        && (1..1 << 72).contains(&b.unsigned_abs())
    {
        return divide_wide(a, b);
    }
    let Some((a, b, _)) = align_scales_big(numerator, denominator) else {
        return numerator.to_f64() / denominator.to_f64();
    };
    if b.is_zero() {
        return a.signum().to_f64().unwrap_or_default() / 0.0;
    }
    // The least significant bit of a subnormal float is 2^-1074.
    let shift = (60 + b.bits() as i64 - a.bits() as i64).min(1076);
    let (dividend, divisor) = (a.magnitude() << shift.max(0), b.magnitude() << (-shift).max(0));
    let mut quotient = (&dividend / &divisor).to_u64().unwrap_or(u64::MAX) | u64::from(!(dividend % divisor).is_zero());
    if quotient < 1 << 54 {
        quotient = (quotient + 1 + (quotient >> 2 & 1)) & !3;
    }
    let magnitude = quotient as f64 * compute_power_of_two(-shift / 2) * compute_power_of_two(-shift - -shift / 2);
    if a.is_negative() == b.is_negative() { magnitude } else { -magnitude }
}

/// Returns the float nearest to the square root of the exact, non-negative quotient `numerator / denominator`.
pub fn compute_sqrt_ratio(numerator: &Number, denominator: &Number) -> f64 {
    if numerator.is_zero() {
        return 0.0;
    }
    let fast_result = align_scales(numerator, denominator).filter(|(_, b, _)| *b < 1 << 53).and_then(|(a, b, _)| {
        // Each fused multiply-add gives the exact rounding error, so the correction is accurate to about 50 bits.
        let (dividend, divisor) = (a as f64, b as f64);
        let (quotient, conversion_error) = (dividend / divisor, (a - dividend as i128) as f64);
        let (estimate, residual) =
            (quotient.sqrt(), (quotient.mul_add(-divisor, dividend) + conversion_error) / divisor);
        let correction = (estimate.mul_add(-estimate, quotient) + residual) / (2.0 * estimate);
        let [low, high] = [1.0 - 1e-9, 1.0 + 1e-9].map(|margin| estimate + correction * margin);
        (low == high).then_some(low)
    });
    fast_result.unwrap_or_else(|| compute_sqrt_ratio_slow(numerator, denominator))
}

pub(super) fn compute_sqrt_ratio_slow(numerator: &Number, denominator: &Number) -> f64 {
    let estimate = compute_ratio(numerator, denominator).sqrt();
    if !estimate.is_normal() {
        let exact = numerator
            .to_big_decimal()
            .zip(denominator.to_big_decimal())
            .and_then(|(upper, lower)| (upper / lower).sqrt());
        return exact.map_or(estimate, |root| Big(root).to_f64());
    }
    // The estimate was rounded twice. An adjacent float is the result if the root lies beyond the midpoint of the two.
    let to_exact = |float: f64| Big(BigDecimal::try_from(float).unwrap_or_default());
    let scaled_numerator = numerator.multiply(&Small(4, 0));
    let compare_with_midpoint = |neighbour: f64| {
        let doubled_midpoint = to_exact(estimate).add(&to_exact(neighbour));
        scaled_numerator.compare(&doubled_midpoint.multiply(&doubled_midpoint).multiply(denominator))
    };
    match (estimate.next_down(), estimate.next_up()) {
        (_, upper) if compare_with_midpoint(upper).is_gt() => upper,
        (lower, _) if compare_with_midpoint(lower).is_lt() => lower,
        _ => estimate,
    }
}
