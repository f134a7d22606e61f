//! Intervals, in DuckDB's text form: `1 year 2 months 3 days 04:05:06.5`.

use serde::{Deserialize, Serialize};

use crate::buffer::Buffer;
use crate::types::Number;
use crate::types::number::{self, DecimalMark};

pub const NANOS_PER_SECOND: i128 = 1_000_000_000;
pub const NANOS_PER_DAY: i128 = 86_400 * NANOS_PER_SECOND;
/// The length of a month where it must be converted to days.
const DAYS_PER_MONTH: i128 = 30;
/// The bound on the magnitude of [`Interval::nanos`], which is about 300,000 years.
const NANOS_LIMIT: u128 = 10u128.pow(22);

/// A duration in three independent parts, because the lengths of a month and a day depend on the date.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub nanos: i128,
}

impl Interval {
    /// Returns `None` if a part is out of range.
    fn new(months: i128, days: i128, nanos: i128) -> Option<Interval> {
        let (months, days) = (months.try_into().ok()?, days.try_into().ok()?);
        (nanos.unsigned_abs() < NANOS_LIMIT).then_some(Interval { months, days, nanos })
    }

    /// Returns the interval of whole days and a remainder that is `nanos` long.
    pub fn from_elapsed(nanos: i128) -> Option<Interval> {
        Interval::new(0, nanos / NANOS_PER_DAY, nanos % NANOS_PER_DAY)
    }

    /// Returns one unit, such as `day`, `days` or `d`.
    pub fn from_unit(name: &[u8]) -> Option<Interval> {
        let mut lowercase = [0; 12];
        let lowercase = lowercase.get_mut(..name.len())?;
        lowercase.copy_from_slice(name);
        lowercase.make_ascii_lowercase();
        match &*lowercase {
            b"millennium" | b"millennia" => Interval::new(12_000, 0, 0),
            b"century" | b"centuries" => Interval::new(1200, 0, 0),
            b"decade" | b"decades" => Interval::new(120, 0, 0),
            b"year" | b"years" | b"yr" | b"yrs" | b"y" => Interval::new(12, 0, 0),
            b"quarter" | b"quarters" => Interval::new(3, 0, 0),
            b"month" | b"months" | b"mon" | b"mons" => Interval::new(1, 0, 0),
            b"week" | b"weeks" | b"w" => Interval::new(0, 7, 0),
            b"day" | b"days" | b"d" => Interval::new(0, 1, 0),
            b"hour" | b"hours" | b"hr" | b"hrs" | b"h" => Interval::new(0, 0, 3600 * NANOS_PER_SECOND),
            b"minute" | b"minutes" | b"min" | b"mins" | b"m" => Interval::new(0, 0, 60 * NANOS_PER_SECOND),
            b"second" | b"seconds" | b"sec" | b"secs" | b"s" => Interval::new(0, 0, NANOS_PER_SECOND),
            b"millisecond" | b"milliseconds" | b"ms" => Interval::new(0, 0, 1_000_000),
            b"microsecond" | b"microseconds" | b"us" => Interval::new(0, 0, 1000),
            b"nanosecond" | b"nanoseconds" | b"ns" => Interval::new(0, 0, 1),
            _ => None,
        }
    }

    /// Parses a sequence of terms such as `1.5 days`, `30m` and `-04:05:06.5`, and an optional `ago`. A clock time
    /// is the interval since midnight. ISO 8601's form, `P14M3DT2.5S`, is accepted too.
    pub fn parse(text: &[u8]) -> Option<Interval> {
        if let Some(nanos) = super::parse_clock(text) {
            return Interval::new(0, 0, nanos.into());
        }
        if let Some(terms) = text.strip_prefix(b"P") {
            return parse_iso_terms(terms);
        }
        let (mut rest, mut total) = (text.trim_ascii(), None::<Interval>);
        while !rest.is_empty() {
            if rest.eq_ignore_ascii_case(b"ago") {
                return total?.negate();
            }
            let amount = take_while(&mut rest, |byte| matches!(byte, b'0'..=b'9' | b'.' | b':' | b'+' | b'-'));
            let term = if amount.contains(&b':') {
                parse_clock_term(amount)?
            } else {
                let unit = Interval::from_unit(take_while(&mut rest, u8::is_ascii_alphabetic))?;
                unit.scale(&number::parse(amount, DecimalMark::Point)?, &Number::Small(1, 0))?
            };
            total = Some(total.unwrap_or_default().checked_add(term)?);
        }
        total
    }

    pub fn checked_add(self, other: Interval) -> Option<Interval> {
        let add = |left: i32, right: i32| i128::from(left) + i128::from(right);
        Interval::new(add(self.months, other.months), add(self.days, other.days), self.nanos + other.nanos)
    }

    pub fn negate(self) -> Option<Interval> {
        Interval::new(-i128::from(self.months), -i128::from(self.days), -self.nanos)
    }

    /// Multiplies by `factor / divisor`. A fraction of a month becomes days, and a fraction of a day becomes time.
    /// Returns `None` if the result is out of range or `divisor` is zero.
    pub fn scale(self, factor: &Number, divisor: &Number) -> Option<Interval> {
        let ((factor, factor_unit), (divisor, divisor_unit)) = (to_fraction(factor)?, to_fraction(divisor)?);
        let (numerator, denominator) = (factor * divisor_unit, divisor * factor_unit);
        let months = i128::from(self.months).checked_mul(numerator)?;
        let carried_days = months.checked_rem(denominator)?.checked_mul(DAYS_PER_MONTH)?;
        let days = i128::from(self.days).checked_mul(numerator)?.checked_add(carried_days)?;
        let carried_nanos = (days % denominator).checked_mul(NANOS_PER_DAY)?;
        let nanos = self.nanos.checked_mul(numerator)?.checked_add(carried_nanos)?;
        Interval::new(months / denominator, days / denominator, nanos / denominator)
    }

    /// Returns the length by which intervals compare, in which a month has 30 days.
    pub fn to_nanos(self) -> i128 {
        (i128::from(self.months) * DAYS_PER_MONTH + i128::from(self.days)) * NANOS_PER_DAY + self.nanos
    }

    pub fn write(self, out: &mut Buffer) {
        let start = out.len();
        for (count, unit) in [(self.months / 12, " year"), (self.months % 12, " month"), (self.days, " day")] {
            if count != 0 {
                out.append(itoa::Buffer::new().format(count).as_bytes());
                out.append(unit.as_bytes());
                out.append(if count.unsigned_abs() == 1 { b" " } else { b"s " });
            }
        }
        if self.nanos == 0 && out.len() > start {
            return out.truncate(out.len() - 1);
        }
        let seconds = (self.nanos.abs() / NANOS_PER_SECOND) as u64;
        out.append(if self.nanos < 0 { b"-" } else { b"" });
        for (value, suffix) in [(seconds / 3600, ":"), (seconds / 60 % 60, ":"), (seconds % 60, "")] {
            out.append(if value < 10 { b"0" } else { b"" });
            out.append(itoa::Buffer::new().format(value).as_bytes());
            out.append(suffix.as_bytes());
        }
        super::write_fraction((self.nanos.abs() % NANOS_PER_SECOND) as u32, out);
    }
}

impl std::fmt::Display for Interval {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut text = Buffer::default();
        self.write(&mut text);
        f.write_str(&String::from_utf8_lossy(&text))
    }
}

/// Returns `nanos` as a number of seconds, with the smallest scale that is exact.
#[inline]
pub fn nanos_to_seconds(nanos: i128) -> Number {
    Number::from_i128(nanos, 9).trim_zeros()
}

/// Removes from `rest` the bytes that satisfy `predicate` and the whitespace after them, and returns the former.
fn take_while<'a>(rest: &mut &'a [u8], predicate: impl Fn(&u8) -> bool) -> &'a [u8] {
    let (taken, remainder) = rest.split_at(rest.iter().take_while(|byte| predicate(byte)).count());
    *rest = remainder.trim_ascii_start();
    taken
}

/// Returns a numerator and a power of ten whose quotient is `number`, rounded to 12 decimals.
fn to_fraction(number: &Number) -> Option<(i128, i128)> {
    let Number::Small(mantissa, scale) = number.to_exact()?.round(12).trim_zeros() else { return None };
    Some((mantissa.into(), 10i128.pow(scale)))
}

/// Parses what follows the `P` of an ISO 8601 duration. `M` is a month before the `T`, and a minute after it.
fn parse_iso_terms(terms: &[u8]) -> Option<Interval> {
    let (mut total, mut is_time) = (None::<Interval>, false);
    for term in terms.split_inclusive(u8::is_ascii_alphabetic) {
        let (amount, designator) = term.split_at(term.len() - 1);
        if term == b"T" {
            is_time = true;
            continue;
        }
        let unit = Interval::from_unit(if designator == b"M" && !is_time { b"month" } else { designator })?;
        let term = unit.scale(&number::parse(amount, DecimalMark::Point)?, &Number::Small(1, 0))?;
        total = Some(total.unwrap_or_default().checked_add(term)?);
    }
    total
}

/// Parses `[-]H:MM[:SS[.F]]` with any number of hours.
fn parse_clock_term(text: &[u8]) -> Option<Interval> {
    let (sign, text) = text.strip_prefix(b"-").map_or((1, text), |magnitude| (-1, magnitude));
    let (hours, minutes_and_seconds) = text.split_at(text.iter().position(|&byte| byte == b':')?);
    let hours = i128::from(str::from_utf8(hours).ok()?.parse::<u32>().ok()?);
    let nanos = super::parse_clock(&[b"0", minutes_and_seconds].concat())?;
    Interval::new(0, 0, sign * (hours * 3600 * NANOS_PER_SECOND + i128::from(nanos)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parsing_and_formatting_round_trip() {
        for (text, expected) in [
            ("1.5 days", "1 day 12:00:00"),
            ("14 MONTHS 3 d 100min", "1 year 2 months 3 days 01:40:00"),
            ("-1 month 1 day", "-1 month 1 day"),
            ("2 weeks ago", "-14 days"),
            ("0 days", "00:00:00"),
            ("-2 days -1234:00:00.5", "-2 days -1234:00:00.5"),
            ("5:30 PM", "17:30:00"),
        ] {
            let interval = Interval::parse(text.as_bytes()).unwrap();
            assert_eq!((&*interval.to_string(), Interval::parse(expected.as_bytes())), (expected, Some(interval)));
        }
    }

    #[test]
    fn iso_durations_are_parsed() {
        for (text, expected) in [("P14M3DT-2.500S", "1 year 2 months 3 days -00:00:02.5"), ("PT1H5M", "01:05:00")] {
            assert_eq!(Interval::parse(text.as_bytes()).unwrap().to_string(), expected);
        }
    }

    #[test]
    fn invalid_text_is_refused() {
        for text in
            ["", "5", "day", "1 fortnight", "ago", "1:99", "99999999999 months", "1 day 2", "P", "PT", "P1", "PD"]
        {
            assert_eq!(Interval::parse(text.as_bytes()), None, "{text}");
        }
    }
}
