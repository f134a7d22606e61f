//! Order-preserving binary keys. Nulls sort first, then numbers by value, clock times, times by instant, and text by bytes.
//!
//! A key is a big-endian `u64` *head* and an optional *tail*, whose presence the head encodes. The encoding is
//! prefix-free, so keys can be concatenated, and inverted for descending order.
//!
//! | Head | Contents | Has a tail |
//! |---|---|---|
//! | 0 | null | never |
//! | below 2^63 | a sign, an exponent, 15 digits and a `TailTag` | with more digits |
//! | from `CLOCK` | nanoseconds since midnight and a `TailTag` | never |
//! | from `TIME` | microseconds and a `TailTag` | with nanoseconds |
//! | `EMPTY_TEXT` | the empty string | never |
//! | from `TEXT` | 7 bytes and a length | with more bytes |
//!
//! The `encode_*` functions return a head and append any tail to `tail`. Their *sort* keys are equal for equal values.
//! [`push_identity`] and [`encode_identity`] produce *identity* keys, which are equal only for identical text.

use std::cmp::Ordering;
use std::iter::repeat_n;

use super::number::{self, DecimalMark, NumberParts, POWERS_OF_TEN};
use super::{Number, ParseOptions, Time, starts_with_full_width, time};
use crate::buffer::Buffer;

#[cfg(test)]
mod tests;

pub const NULL: u64 = 0;
const ZERO: u64 = 1 << 62;
const CLOCK: u64 = 1 << 63;
/// The heads of times also count from [`CLOCK`], but those of the years after -9999 exceed this bound.
const TIME: u64 = CLOCK + (1 << 55);
const TEXT: u64 = 0x1f << 59;
const EMPTY_TEXT: u64 = TEXT - 1;

const HEAD_DIGITS: usize = 15;
const DIGIT_BITS: u32 = 50;
/// Exponents of this magnitude or more are clamped in the head and stored in the tail.
const EXPONENT_BOUND: i64 = 500;
/// The encoded magnitude of infinity, which exceeds that of any finite number.
const INFINITY_MAGNITUDE: u64 = (2 * EXPONENT_BOUND as u64 + 2) << DIGIT_BITS;

/// The low two bits of the head of a number or time. They describe the tail.
#[derive(Clone, Copy)]
enum TailTag {
    /// The tail is the source text, which sorts before the canonical text.
    TextBefore,
    /// There is no tail.
    NoTail,
    /// The tail is the source text, which sorts after any canonical text.
    TextAfter,
    /// The value exceeds the one in the head, and the tail encodes the remainder.
    Remainder,
}

/// The type of a value. The variants are in sort order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub enum ValueClass {
    Null,
    Number,
    /// The class of a text column whose numbers have thousands separators and this decimal mark. No key has it.
    GroupedNumber(DecimalMark),
    /// The class of computed intervals, whose keys are numbers of seconds. It is never inferred.
    Interval,
    /// A time of day without a date.
    Clock,
    Time,
    Text,
    /// The class of text that is ordered by bytes even where it could be a number or a time. No key has it.
    Bytes,
}

impl ValueClass {
    /// Returns the name of the class for messages.
    pub fn name(self) -> &'static str {
        match self {
            ValueClass::Null => "missing",
            ValueClass::Number | ValueClass::GroupedNumber(_) => "a number",
            ValueClass::Interval => "an interval",
            ValueClass::Clock => "a clock time",
            ValueClass::Time => "a time",
            ValueClass::Text | ValueClass::Bytes => "text",
        }
    }

    #[inline(always)]
    pub fn from_head(head: u64) -> ValueClass {
        match head {
            NULL => ValueClass::Null,
            1..CLOCK => ValueClass::Number,
            CLOCK..TIME => ValueClass::Clock,
            TIME..EMPTY_TEXT => ValueClass::Time,
            EMPTY_TEXT.. => ValueClass::Text,
        }
    }
}

/// Encodes the magnitude `0.digits × 10^exponent`. `digits` must have exactly [`HEAD_DIGITS`] digits.
#[inline(always)]
fn encode_magnitude(exponent: i64, digits: u64) -> u64 {
    ((exponent + EXPONENT_BOUND + 1) as u64) << DIGIT_BITS | digits
}

#[inline(always)]
fn encode_signed(negative: bool, magnitude: u64) -> u64 {
    (if negative { ZERO - (magnitude << 2) } else { ZERO + (magnitude << 2) }) | TailTag::NoTail as u64
}

/// Returns the head of `mantissa / 10^scale` if it has at most 15 digits. Such a key has no tail.
#[inline(always)]
pub fn encode_short_decimal(mantissa: i64, scale: u32) -> Option<u64> {
    let abs_mantissa = mantissa.unsigned_abs();
    // 1233 / 4096 is just under log10(2), so this is the digit count or one less.
    let estimate = (((64 - u64::from(abs_mantissa.leading_zeros())) * 1233) >> 12) as usize & 15;
    let count = estimate + usize::from(abs_mantissa >= POWERS_OF_TEN[estimate] as u64);
    let digits = abs_mantissa.wrapping_mul(POWERS_OF_TEN[HEAD_DIGITS.wrapping_sub(count) & 15] as u64);
    let magnitude = encode_magnitude(count as i64 - i64::from(scale), digits);
    let is_short = (abs_mantissa < POWERS_OF_TEN[HEAD_DIGITS] as u64) & (scale <= 400);
    is_short.then_some(encode_signed(mantissa < 0, if is_short & (abs_mantissa > 0) { magnitude } else { 0 }))
}

/// The least positive integer that [`abbreviate_head`] does not identify.
pub const ABBREVIATION_BOUND: i64 = 1_000_000_000;

/// Returns the result of [`abbreviate_head`] for an `integer` below [`ABBREVIATION_BOUND`].
#[inline(always)]
pub fn abbreviate_integer(integer: u64) -> u64 {
    integer.wrapping_mul(2).wrapping_add(2)
}

/// Returns an order-preserving 32-bit abbreviation of `head`. For a non-negative integer of up to nine digits it is
/// even and identifies the value. An odd abbreviation must be followed by the full key.
///
/// The function is branchless, so a loop over it vectorizes.
#[inline(always)]
pub fn abbreviate_head(head: u64) -> u32 {
    const ZERO_HEAD: u64 = ZERO | TailTag::NoTail as u64;
    let magnitude = head.wrapping_sub(ZERO_HEAD) >> 2;
    let (exponent, digits) =
        ((magnitude >> DIGIT_BITS) as i64 - EXPONENT_BOUND - 1, magnitude & ((1 << DIGIT_BITS) - 1));
    let unit = POWERS_OF_TEN[HEAD_DIGITS - exponent.clamp(1, 9) as usize] as u64;
    // Adding 2^52 rounds to an integer and leaves it in the low mantissa bits.
    let nearest = (digits as f64 / unit as f64 + (1u64 << 52) as f64).to_bits() % (1 << 52);
    let integer_part = nearest - u64::from(nearest * unit > digits);
    let is_odd = (integer_part * unit != digits) | (head & 3 != TailTag::NoTail as u64);
    let abbreviation = if exponent < 1 {
        2 + u64::from(head != ZERO_HEAD)
    } else {
        abbreviate_integer(integer_part) + u64::from(is_odd)
    };
    (if head < ZERO_HEAD {
        1
    } else if exponent > 9 {
        u64::MAX
    } else {
        abbreviation
    }) as u32
}

/// Returns the significant digits of `number`, their count, and the exponent for which it equals `0.digits ×
/// 10^exponent`.
fn get_significant_digits<'a>(number: &NumberParts<'a>) -> (impl Iterator<Item = u8> + Clone + use<'a>, usize, i64) {
    let is_zero = |digit: &u8| *digit == b'0';
    let (leading, trailing) = (number.digits().take_while(is_zero).count(), number.digits().rev().take_while(is_zero));
    let count = (number.integer.len() + number.fraction.len()).saturating_sub(leading + trailing.count());
    let exponent = number.integer.len() as i64 - leading as i64 + i64::from(number.exponent);
    (number.digits().skip(leading).take(count), count, exponent)
}

pub fn encode_number_parts(number: &NumberParts, tail: &mut Buffer) -> u64 {
    let (mut digits, count, exponent) = get_significant_digits(number);
    if count == 0 {
        return encode_signed(false, 0);
    }
    let start = tail.len();
    let magnitude = if exponent.abs() < EXPONENT_BOUND {
        let prefix = digits.by_ref().take(HEAD_DIGITS).fold(0, |value, digit| value * 10 + u64::from(digit - b'0'));
        let magnitude = encode_magnitude(exponent, prefix * POWERS_OF_TEN[HEAD_DIGITS.saturating_sub(count)] as u64);
        if count <= HEAD_DIGITS {
            return encode_signed(number.negative, magnitude);
        }
        magnitude
    } else {
        tail.append(&((exponent + (1 << 31)) as u32).to_be_bytes());
        encode_magnitude(exponent.clamp(-EXPONENT_BOUND, EXPONENT_BOUND), 0)
    };
    digits.for_each(|digit| tail.push(digit));
    tail.push(0);
    if number.negative {
        invert(&mut tail[start..]);
    }
    encode_signed(number.negative, magnitude + u64::from(number.negative)) | TailTag::Remainder as u64
}

/// Encodes `float` as the value of its shortest round-trip text. `NaN` sorts above infinity.
#[inline]
pub fn encode_float(float: f64, tail: &mut Buffer) -> u64 {
    number::find_short_decimal(float)
        .and_then(|(mantissa, scale)| encode_short_decimal(mantissa, scale))
        .unwrap_or_else(|| encode_long_float(float, tail))
}

fn encode_long_float(float: f64, tail: &mut Buffer) -> u64 {
    match NumberParts::parse(zmij::Buffer::new().format(float).as_bytes(), DecimalMark::Point) {
        Some(parts) => encode_number_parts(&parts, tail),
        None => encode_signed(float < 0.0, INFINITY_MAGNITUDE + u64::from(float.is_nan())),
    }
}

pub fn encode_number(number: &Number, tail: &mut Buffer) -> u64 {
    match *number {
        Number::Float(value) => encode_float(value, tail),
        Number::Small(mantissa, scale) => encode_short_decimal(mantissa, scale)
            .unwrap_or_else(|| encode_scaled(itoa::Buffer::new().format(mantissa), scale.into(), tail)),
        Number::Big(ref big) => {
            encode_scaled(&big.as_bigint_and_scale().0.to_string(), big.fractional_digit_count(), tail)
        }
    }
}

fn encode_scaled(mantissa: &str, scale: i64, tail: &mut Buffer) -> u64 {
    let integer_digits = mantissa.trim_start_matches('-').as_bytes();
    encode_number_parts(
        &NumberParts {
            negative: integer_digits.len() < mantissa.len(),
            integer: integer_digits,
            fraction: &[],
            exponent: -scale as i32,
        },
        tail,
    )
}

/// Parses `padded[..len]` as a number and returns its head, or `None` if it is not a number.
#[inline(always)]
pub fn encode_padded_number(padded: &[u8], len: usize, mark: DecimalMark, tail: &mut Buffer) -> Option<u64> {
    number::parse_short(padded, len, mark)
        .and_then(|(mantissa, scale)| encode_short_decimal(mantissa, scale))
        .or_else(|| NumberParts::parse(&padded[..len], mark).map(|parts| encode_number_parts(&parts, tail)))
}

/// Returns the head of a result of [`time::parse_clock`]. Such a key has no tail.
#[inline(always)]
pub fn encode_clock(nanos: u64) -> u64 {
    (CLOCK + (nanos << 2)) | TailTag::NoTail as u64
}

/// Returns the head of `time` if it is an exact number of microseconds. Such a key has no tail.
#[inline(always)]
pub fn encode_short_time(time: Time) -> Option<u64> {
    time.nanos.is_multiple_of(1000).then(|| encode_truncated_time(time))
}

/// Returns the head of the instant `micros` after the Unix epoch. Such a key has no tail.
#[inline(always)]
pub fn encode_micros(micros: i64) -> u64 {
    CLOCK.wrapping_add((micros.wrapping_add(1 << 59) as u64) << 2) | TailTag::NoTail as u64
}

/// The inverse of [`encode_micros`].
#[inline(always)]
pub fn decode_micros(head: u64) -> i64 {
    (head.wrapping_sub(CLOCK) >> 2) as i64 - (1 << 59)
}

/// Returns the nanoseconds since the Unix epoch of a time, or since midnight of a clock time, from the `head` of its sort
/// key and the two bytes that follow it.
#[inline(always)]
pub fn decode_nanos(head: u64, tail: u16) -> i128 {
    let value = i128::from((head - CLOCK) >> 2);
    let remainder = if head & 3 == TailTag::Remainder as u64 { tail } else { 0 };
    if head < TIME { value } else { (value - (1 << 59)) * 1000 + i128::from(remainder) }
}

#[inline(always)]
fn encode_truncated_time(time: Time) -> u64 {
    encode_micros(time.seconds * 1_000_000 + i64::from(time.nanos / 1000))
}

#[inline(always)]
pub fn encode_time(time: Time, tail: &mut Buffer) -> u64 {
    encode_short_time(time).unwrap_or_else(|| {
        tail.append(&((time.nanos % 1000) as u16).to_be_bytes());
        encode_truncated_time(time) | TailTag::Remainder as u64
    })
}

/// Encodes `padded[..len]` in byte order.
#[inline(always)]
pub fn encode_text(padded: &[u8], len: usize, tail: &mut Buffer) -> u64 {
    if len == 0 {
        return EMPTY_TEXT;
    }
    let prefix = match padded.first_chunk::<8>() {
        Some(chunk) => u64::from_be_bytes(*chunk) & !(u64::MAX >> (8 * len.min(7))),
        None => padded[..len]
            .iter()
            .zip(1..)
            .fold(0, |prefix, (&byte, position)| prefix | u64::from(byte) << (64 - 8 * position)),
    };
    if len > 7 {
        push_terminated(&padded[7..], len - 7, tail);
    }
    TEXT | prefix >> 5 | (len.min(8) - 1) as u64
}

/// Appends `padded[..len]` and a zero terminator. The bytes 0 and 1 are escaped as `1 1` and `1 2`.
#[inline(always)]
fn push_terminated(padded: &[u8], len: usize, out: &mut Buffer) {
    if needs_no_escaping(padded, len) {
        out.append_padded(padded, len);
    } else {
        padded[..len].iter().for_each(|&byte| if byte > 1 { out.push(byte) } else { out.append(&[1, byte + 1]) });
    }
    out.push(0);
}

/// Returns true if every byte of `padded[..len]` is greater than 1, so that none needs escaping.
#[inline(always)]
fn needs_no_escaping(padded: &[u8], len: usize) -> bool {
    match padded.first_chunk::<16>() {
        Some(chunk) if len <= 16 => {
            const ONES: u128 = u128::MAX / 0xFF;
            let bytes = u128::from_le_bytes(*chunk);
            (bytes.wrapping_sub(2 * ONES) & !bytes & ONES << 7).trailing_zeros() as usize >= 8 * len
        }
        _ => memchr::memchr2(0, 1, &padded[..len]).is_none(),
    }
}

/// Returns true if the first bytes of `bytes` prove that it is neither a number nor a time.
#[inline(always)]
pub fn is_definitely_text(bytes: &[u8], parse_options: &ParseOptions) -> bool {
    parse_options.time_format.is_none()
        && match *bytes {
            [a @ (b'a'..=b'z' | b'A'..=b'Z'), b, c, ..] => !time::is_name_prefix([a, b, c]),
            [first_byte, ..] => {
                first_byte == b'/' || first_byte > b'9' && first_byte != b'[' && !starts_with_full_width(bytes)
            }
            [] => true,
        }
}

/// Appends a full key to `out`: the head that `encode` returns, then the tail that it writes.
#[inline(always)]
pub fn push_key(out: &mut Buffer, encode: impl FnOnce(&mut Buffer) -> u64) {
    let start = out.len();
    out.append(&[0; 8]);
    let head = encode(out);
    out[start..start + 8].copy_from_slice(&head.to_be_bytes());
}

/// Appends a key that sorts in byte order.
#[inline]
pub fn push_text(bytes: &[u8], out: &mut Buffer) {
    push_key(out, |tail| encode_text(bytes, bytes.len(), tail));
}

/// Appends the identity key of `padded[..len]`, which sorts by value and breaks ties by bytes.
#[inline(always)]
pub fn push_identity(padded: &[u8], len: usize, parse_options: &ParseOptions, out: &mut Buffer) {
    push_key(
        out,
        #[inline(always)]
        |tail| encode_identity(padded, len, parse_options, tail),
    );
}

/// Returns the head of the key that [`push_identity`] appends. A canonical integer of up to 15 digits has no tail.
#[inline(always)]
pub fn encode_identity(padded: &[u8], len: usize, parse_options: &ParseOptions, tail: &mut Buffer) -> u64 {
    if is_definitely_text(&padded[..len], parse_options) {
        return encode_text(padded, len, tail);
    }
    if let Some((integer, 0)) = number::parse_short(padded, len, DecimalMark::Point)
        && (len == 1 || (padded[usize::from(padded[0] == b'-')] > b'0' && padded[len - 1] != b'.'))
        && let Some(head) = encode_short_decimal(integer, 0)
    {
        return head;
    }
    encode_identity_slow(padded, len, parse_options, tail)
}

fn encode_identity_slow(padded: &[u8], len: usize, parse_options: &ParseOptions, tail: &mut Buffer) -> u64 {
    let bytes = &padded[..len];
    // A computed number uses a decimal point regardless of the input's decimal mark.
    let (head, tag) =
        if let Some(number) = NumberParts::parse(bytes, DecimalMark::from_options(parse_options).or_point()) {
            (encode_number_parts(&number, tail), compare_with_canonical(bytes, &number))
        } else if let Ok(parsed_time) = time::parse_padded(padded, len, parse_options) {
            (encode_time(parsed_time, tail), TailTag::TextAfter)
        } else if let Some(nanos) = time::parse_clock(bytes) {
            (encode_clock(nanos), TailTag::TextAfter)
        } else {
            return encode_text(padded, len, tail);
        };
    let has_remainder = head & 3 == TailTag::Remainder as u64;
    if has_remainder {
        tail.push(tag as u8);
    }
    if !matches!(tag, TailTag::NoTail) {
        push_terminated(padded, len, tail);
    }
    if has_remainder { head } else { head & !3 | tag as u64 }
}

/// Compares `bytes` with the canonical text of the same integer. A non-integer has none and gives `TextAfter`.
fn compare_with_canonical(bytes: &[u8], number: &NumberParts) -> TailTag {
    let (digits, count, exponent) = get_significant_digits(number);
    let ordering = match usize::try_from(exponent - count as i64) {
        _ if count == 0 => bytes.cmp(b"0"),
        Ok(zero_count) => {
            let sign = repeat_n(b'-', number.negative.into());
            bytes.iter().copied().cmp(sign.chain(digits).chain(repeat_n(b'0', zero_count)))
        }
        Err(_) => Ordering::Greater,
    };
    match ordering {
        Ordering::Less => TailTag::TextBefore,
        Ordering::Equal => TailTag::NoTail,
        Ordering::Greater => TailTag::TextAfter,
    }
}

/// Inverts the bytes of `key`, which reverses its sort order.
#[inline]
pub fn invert(key: &mut [u8]) {
    key.iter_mut().for_each(|byte| *byte = !*byte);
}
