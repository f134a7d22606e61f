//! One value of one row in eight bytes: either a span of the block's text or an inline number.

use std::ops::Range;

use crate::buffer::{Buffer, load_u128_prefix};
use crate::types::number::{
    convert_short_decimal, format_float, format_short_decimal, format_short_double, write_float,
};
use crate::types::time::{MICROS_PER_DAY, format_date, format_timestamp};
use crate::types::{ParseOptions, Time};

/// The type tag of a [`Cell`]. The kinds from `Decimal` on are inline; the others are spans.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub enum Kind {
    /// A text field or a typed string. It may parse as a number or a time. Empty text is a value.
    Text,
    /// Null. The span is the input's null literal (such as `\N`), or empty.
    Null,
    /// Validated decimal text, plain or in the job's number format: `num(x)`, a JSON number, a large sum.
    Number,
    /// A binary float in its shortest round-trip form, or `NaN`, `inf`, `-inf`.
    Float,
    /// A validated date or timestamp, in any format that the time parser accepts.
    Time,
    /// A list or object, as JSON.
    Json,
    /// One or more fields that are already in the output's format.
    Encoded,
    /// Replaces an `Encoded` cell that the output format cannot represent. The span is the error message to report if
    /// the cell is written.
    Unwritable,
    /// A computed or typed decimal that is not yet formatted: a mantissa and a scale.
    Decimal,
    Bool,
    /// Days since 1970-01-01, in the years 0 to 9999.
    Date,
    /// Microseconds since the Unix epoch, in the years 0 to 9999, and whether they are UTC or a wall clock.
    Timestamp,
    /// A binary float that is zero or has a magnitude between 2^-255 and 2^257. It takes the tags 12 to 15, so that 62
    /// bits are left for the value. Any other float is a [`Kind::Float`].
    Double,
}

/// A tagged 64-bit value. The top 4 bits are the [`Kind`]. The rest are a 28-bit length and a 32-bit offset for a span,
/// or the inline value: for a decimal, a 5-bit scale and a 55-bit signed mantissa.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell(u64);

/// A scratch buffer large enough to format any inline cell.
pub type FormatBuffer = [u8; 40];

const KIND_SHIFT: u32 = 60;
const MANTISSA_BITS: u32 = 55;
const UTC_FLAG: u64 = 1 << 59;
const DOUBLE_TAG: u64 = (Kind::Double as u64) << KIND_SHIFT;
/// Subtracted from a float whose sign is rotated to the lowest bit, to clear the top two bits of its exponent.
const EXPONENT_OFFSET: u64 = 768 << 53;
/// The days from 0000-01-01 to 9999-12-31, relative to the Unix epoch.
const DAY_RANGE: Range<i64> = -719_528..2_932_897;

impl Cell {
    pub const EMPTY: Cell = Cell(0);
    pub const NULL: Cell = Cell((Kind::Null as u64) << KIND_SHIFT);
    pub const DOUBLE_ZERO: Cell = Cell(DOUBLE_TAG);
    /// The maximum span length. Code that computes longer text must reject the row.
    pub const MAX_LEN: usize = (1 << 28) - 1;

    /// Returns true if two spans of `text` have equal bytes, whatever their kinds.
    #[inline(always)]
    pub(crate) fn has_same_bytes(self, other: Cell, text: &Buffer) -> bool {
        let load_prefix = |cell: Cell| load_u128_prefix(&text.padded()[cell.start()..], other.len());
        match other.len() {
            len @ 1..=8 => {
                (self.len() == len)
                    & ((text.load_u64(self.start()) ^ text.load_u64(other.start())) << (64 - 8 * len) == 0)
            }
            len @ 9..=16 => (self.len() == len) & (load_prefix(self) == load_prefix(other)),
            _ => text.padded()[self.range()] == text.padded()[other.range()],
        }
    }

    #[inline(always)]
    pub fn span(kind: Kind, start: usize, len: usize) -> Cell {
        debug_assert!(kind < Kind::Decimal && start <= u32::MAX as usize && len <= Cell::MAX_LEN);
        Cell((kind as u64) << KIND_SHIFT | (len as u64) << 32 | start as u64)
    }

    #[inline(always)]
    pub fn text(start: usize, len: usize) -> Cell {
        Cell::span(Kind::Text, start, len)
    }

    /// Returns `mantissa / 10^scale`, or `None` if it does not fit. Any 16-digit `mantissa` with `scale` up to 31 fits.
    #[inline(always)]
    pub fn decimal(mantissa: i64, scale: u32) -> Option<Cell> {
        let unused_bits = 64 - MANTISSA_BITS;
        let bits = u64::from(scale) << MANTISSA_BITS | (mantissa as u64) << unused_bits >> unused_bits;
        (mantissa << unused_bits >> unused_bits == mantissa && scale < 32)
            .then_some(Cell((Kind::Decimal as u64) << KIND_SHIFT | bits))
    }

    /// Like [`Cell::decimal`], for a value that is known to fit.
    #[inline(always)]
    pub fn decimal_unchecked(mantissa: i64, scale: u64) -> Cell {
        Cell((Kind::Decimal as u64) << KIND_SHIFT | scale << MANTISSA_BITS | (mantissa as u64 % (1 << MANTISSA_BITS)))
    }

    /// Returns an integer cell for a count, index or offset, which must be below 2^54.
    #[inline(always)]
    pub fn from_count(count: u64) -> Cell {
        debug_assert!(count < 1 << (MANTISSA_BITS - 1));
        Cell((Kind::Decimal as u64) << KIND_SHIFT | count)
    }

    #[inline(always)]
    pub fn bool(value: bool) -> Cell {
        Cell((Kind::Bool as u64) << KIND_SHIFT | u64::from(value))
    }

    /// Returns a [`Kind::Double`], or `None` if `value` is outside its range.
    #[inline(always)]
    pub fn double(value: f64) -> Option<Cell> {
        let rotated = value.to_bits().rotate_left(1);
        let (is_zero, shifted) = (rotated <= 1, rotated.wrapping_sub(EXPONENT_OFFSET));
        (is_zero | (2..1 << 62).contains(&shifted))
            .then_some(Cell(DOUBLE_TAG | if is_zero { rotated } else { shifted }))
    }

    /// Like [`Cell::double`], for the result of a computation, in which `-0` becomes `0`.
    #[inline(always)]
    pub fn normalized_double(value: f64) -> Option<Cell> {
        Cell::double(value + 0.0)
    }

    /// Returns a cell for any float: a [`Kind::Double`] if it fits, else a [`Kind::Float`] appended to `text`.
    #[inline(always)]
    pub fn from_float(value: f64, text: &mut Buffer) -> Cell {
        if let Some(cell) = Cell::double(value) { cell } else { Cell::format_float(value, text) }
    }

    #[cold]
    fn format_float(value: f64, text: &mut Buffer) -> Cell {
        let start = text.len();
        write_float(value, text);
        Cell::span(Kind::Float, start, text.len() - start)
    }

    /// Returns a [`Kind::Date`], or `None` if `days` is outside its range.
    #[inline(always)]
    pub fn date(days: i64) -> Option<Cell> {
        DAY_RANGE.contains(&days).then_some(Cell((Kind::Date as u64) << KIND_SHIFT | u64::from(days as u32)))
    }

    /// Returns a [`Kind::Timestamp`], or `None` if `micros` is outside its range.
    #[inline(always)]
    pub fn timestamp(micros: i64, is_utc: bool) -> Option<Cell> {
        let payload = (micros as u64 % UTC_FLAG) | (u64::from(is_utc) * UTC_FLAG);
        (DAY_RANGE.start * MICROS_PER_DAY..DAY_RANGE.end * MICROS_PER_DAY)
            .contains(&micros)
            .then_some(Cell((Kind::Timestamp as u64) << KIND_SHIFT | payload))
    }

    /// Returns the value of a [`Kind::Double`].
    #[inline(always)]
    pub fn to_double(self) -> f64 {
        let payload = self.0 & !DOUBLE_TAG;
        f64::from_bits(if payload <= 1 { payload } else { payload + EXPONENT_OFFSET }.rotate_right(1))
    }

    /// Returns a number that grows by one with the binary exponent of a [`Kind::Double`]. It is smaller for other kinds.
    #[inline(always)]
    pub fn exponent_code(self) -> u64 {
        self.0 >> f64::MANTISSA_DIGITS
    }

    /// Returns the binary exponent of the lowest mantissa bit of the doubles with this [`Cell::exponent_code`].
    pub fn decode_exponent(code: u64) -> i32 {
        (code - Cell::DOUBLE_ZERO.exponent_code() + (EXPONENT_OFFSET >> f64::MANTISSA_DIGITS)) as i32 - 1075
    }

    /// Returns twice the integer mantissa of a [`Kind::Double`] that is not zero.
    #[inline(always)]
    pub fn doubled_magnitude(self) -> i64 {
        const LEADING_BIT: u64 = 1 << f64::MANTISSA_DIGITS;
        (self.0 & (LEADING_BIT - 2) | LEADING_BIT) as i64
    }

    /// Returns true for a negative [`Kind::Double`].
    #[inline(always)]
    pub fn has_sign_bit(self) -> bool {
        self.0 & 1 == 1
    }

    /// Returns the value of a [`Kind::Decimal`] of scale 0.
    #[inline(always)]
    pub fn to_integer(self) -> Option<i64> {
        self.is_inline_integer().then(|| self.mantissa())
    }

    /// Returns the value of a [`Kind::Double`], or the nearest float to a short [`Kind::Decimal`].
    #[inline(always)]
    pub fn to_nearest_float(self) -> Option<f64> {
        let decimal = convert_short_decimal(self.mantissa(), self.scale()).filter(|_| self.is_kind(Kind::Decimal));
        if self.is_kind(Kind::Double) { Some(self.to_double()) } else { decimal }
    }

    /// Returns the value of a [`Kind::Date`].
    #[inline(always)]
    pub fn days(self) -> i32 {
        self.0 as i32
    }

    /// Returns the microseconds since the Unix epoch of a [`Kind::Timestamp`], or of midnight of a [`Kind::Date`].
    #[inline(always)]
    pub fn micros(self) -> i64 {
        if self.is_kind(Kind::Date) {
            i64::from(self.days()).wrapping_mul(MICROS_PER_DAY)
        } else {
            (self.0 << 5) as i64 >> 5
        }
    }

    /// Returns true for a [`Kind::Timestamp`] in UTC, and false for a wall clock or a [`Kind::Date`].
    #[inline(always)]
    pub fn is_utc(self) -> bool {
        self.0 & UTC_FLAG != 0
    }

    /// Returns the instant of a [`Kind::Date`] or a [`Kind::Timestamp`]. A wall clock is in the zone of `parse_options`.
    #[inline(always)]
    pub fn to_time(self, parse_options: &ParseOptions) -> Time {
        Time::from_micros(self.micros(), self.is_utc(), parse_options)
    }

    #[inline(always)]
    pub fn kind(self) -> Kind {
        match self.0 >> KIND_SHIFT {
            0 => Kind::Text,
            1 => Kind::Null,
            2 => Kind::Number,
            3 => Kind::Float,
            4 => Kind::Time,
            5 => Kind::Json,
            6 => Kind::Encoded,
            7 => Kind::Unwritable,
            8 => Kind::Decimal,
            9 => Kind::Bool,
            10 => Kind::Date,
            11 => Kind::Timestamp,
            _ => Kind::Double,
        }
    }

    #[inline(always)]
    pub fn is_kind(self, kind: Kind) -> bool {
        if kind == Kind::Double { self.0 >= DOUBLE_TAG } else { self.0 >> KIND_SHIFT == kind as u64 }
    }

    #[inline(always)]
    pub fn is_span(self) -> bool {
        (self.0 as i64) >= 0
    }

    /// Returns true for a [`Kind::Date`] or a [`Kind::Timestamp`].
    #[inline(always)]
    pub fn is_inline_time(self) -> bool {
        self.0 >> (KIND_SHIFT + 1) == Kind::Date as u64 >> 1
    }

    /// Returns true for a [`Kind::Double`] or a [`Kind::Float`].
    #[inline(always)]
    pub fn is_float(self) -> bool {
        self.is_kind(Kind::Double) | self.is_kind(Kind::Float)
    }

    #[inline(always)]
    pub fn is_null(self) -> bool {
        self.is_kind(Kind::Null)
    }

    /// Returns true for null and for empty text, for callers that can use neither, such as those that need an id.
    #[inline(always)]
    pub fn is_null_or_empty(self) -> bool {
        self.0 >> 32 == 0 || self.is_kind(Kind::Null)
    }

    /// Converts empty text to null, and returns any other cell unchanged.
    #[inline(always)]
    pub fn null_if_empty(self) -> Cell {
        Cell(self.0 | u64::from(self.0 >> 32 == 0) << KIND_SHIFT)
    }

    /// Returns true for a [`Kind::Decimal`] without fractional digits.
    #[inline(always)]
    pub fn is_inline_integer(self) -> bool {
        self.0 >> MANTISSA_BITS == (Kind::Decimal as u64) << (KIND_SHIFT - MANTISSA_BITS)
    }

    /// Returns the length of a span, or 0 for an inline cell.
    #[inline(always)]
    pub fn span_len(self) -> usize {
        if self.is_span() { self.len() } else { 0 }
    }

    /// Returns the start offset of a span cell.
    #[inline(always)]
    pub fn start(self) -> usize {
        self.0 as u32 as usize
    }

    /// Returns the byte length of a span cell.
    #[inline(always)]
    #[expect(clippy::len_without_is_empty, reason = "callers use `is_null_or_empty`")]
    pub fn len(self) -> usize {
        (self.0 >> 32) as usize & Cell::MAX_LEN
    }

    /// Returns the byte range of a span cell.
    #[inline(always)]
    pub fn range(self) -> Range<usize> {
        self.start()..self.start() + self.len()
    }

    /// Returns the same span tagged with `kind`.
    #[inline(always)]
    pub fn with_kind(self, kind: Kind) -> Cell {
        Cell::span(kind, self.start(), self.len())
    }

    /// Returns a span with the same kind and length that begins at `start`.
    #[inline(always)]
    pub fn with_start(self, start: usize) -> Cell {
        Cell(self.0 >> 32 << 32 | start as u64)
    }

    /// Returns the mantissa of a [`Kind::Decimal`], or 1 or 0 for a [`Kind::Bool`].
    #[inline(always)]
    pub fn mantissa(self) -> i64 {
        (self.0 << (64 - MANTISSA_BITS)) as i64 >> (64 - MANTISSA_BITS)
    }

    /// Returns the number of fractional digits of a [`Kind::Decimal`].
    #[inline(always)]
    pub fn scale(self) -> u32 {
        (self.0 >> MANTISSA_BITS) as u32 & 31
    }

    #[inline(always)]
    pub fn to_bits(self) -> u64 {
        self.0
    }

    /// The inverse of [`Cell::to_bits`].
    #[inline(always)]
    pub fn from_bits(bits: u64) -> Cell {
        Cell(bits)
    }

    /// Returns the cell as text: its span of `text`, or its inline value formatted into `scratch`.
    #[inline(always)]
    pub fn format_value<'a>(self, text: &'a Buffer, scratch: &'a mut FormatBuffer) -> &'a [u8] {
        if self.is_span() { &text.padded()[self.range()] } else { self.format_inline(scratch) }
    }

    /// Formats an inline cell into `scratch` and returns the text.
    pub fn format_inline(self, scratch: &mut FormatBuffer) -> &[u8] {
        self.format_inline_hot(scratch)
    }

    /// Like [`Cell::format_inline`], but short numbers are formatted without a call, for an encoder's inner loop.
    #[inline(always)]
    pub fn format_inline_hot(self, scratch: &mut FormatBuffer) -> &[u8] {
        let short_len = if self.is_kind(Kind::Decimal) {
            format_short_decimal(self.mantissa(), self.scale(), scratch)
        } else if self.is_kind(Kind::Double) {
            format_short_double(self.to_double(), scratch)
        } else {
            None
        };
        match short_len {
            Some(len) => &scratch[..len],
            None => self.format_general(scratch),
        }
    }

    #[inline(never)]
    fn format_general(self, scratch: &mut FormatBuffer) -> &[u8] {
        match self.kind() {
            Kind::Decimal => self.format_decimal(scratch),
            Kind::Bool if self.mantissa() == 1 => b"true",
            Kind::Bool => b"false",
            Kind::Double => format_float(self.to_double(), scratch),
            Kind::Date => format_date(self.days(), scratch),
            _ => format_timestamp(self.micros(), self.is_utc(), scratch),
        }
    }

    fn format_decimal(self, scratch: &mut FormatBuffer) -> &[u8] {
        let mut digits = itoa::Buffer::new();
        let digits = digits.format(self.mantissa().unsigned_abs()).as_bytes();
        let (sign, scale) = (usize::from(self.mantissa() < 0), self.scale() as usize);
        let end = sign + digits.len().max(scale + 1);
        *scratch = [b'0'; 40];
        scratch[..sign].fill(b'-');
        scratch[end - digits.len()..end].copy_from_slice(digits);
        if scale == 0 {
            return &scratch[..end];
        }
        scratch.copy_within(end - scale..end, end - scale + 1);
        scratch[end - scale] = b'.';
        &scratch[..=end]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimal_formatting_preserves_sign_and_scale() {
        for (mantissa, scale, expected) in [(0, 0, "0"), (10, 1, "1.0"), (-5, 3, "-0.005"), (-1234, 2, "-12.34")] {
            let cell = Cell::decimal(mantissa, scale).unwrap();
            assert_eq!(cell.format_inline(&mut [0; 40]), expected.as_bytes());
        }
        assert_eq!(Cell::decimal(1 << 54, 0), None);
    }

    #[test]
    fn doubles_round_trip_bit_for_bit() {
        for value in [0.0, -0.0, 0.1, -1.5, 1e21, 1e-70, -1e70] {
            let cell = Cell::double(value).unwrap();
            assert_eq!((cell.kind(), cell.to_double().to_bits()), (Kind::Double, value.to_bits()));
        }
        assert_eq!([1e-80, 1e80, 2f64.powi(-255), f64::NAN, f64::INFINITY].map(Cell::double), [None; 5]);
    }

    #[test]
    fn inline_cells_format_as_text() {
        for (cell, expected) in [
            (Cell::double(1e21), "1e21"),
            (Cell::double(-3.0), "-3"),
            (Cell::date(-719_528), "0000-01-01"),
            (Cell::date(2_932_896), "9999-12-31"),
            (Cell::timestamp(-750_000, true), "1969-12-31 23:59:59.25Z"),
            (Cell::timestamp(1_709_287_200_000_000, false), "2024-03-01 10:00:00"),
        ] {
            assert_eq!(cell.unwrap().format_inline(&mut [0; 40]), expected.as_bytes());
        }
    }
}
