//! The time taken to serve each request: which column holds it, and its exact percentiles.

use serde::{Deserialize, Serialize};

use mapfold_core::types::number::{self, DecimalMark, POWERS_OF_TEN};

/// The columns that are known to hold the latency, in order of precedence.
pub const KNOWN_COLUMNS: [&str; 7] = [
    "request_time_us",
    "request_time_ms",
    "request_time",
    "time-taken",
    "target_processing_time",
    "backend_processing_time",
    "upstream_response_time",
];

/// The name and the percentage of each reported percentile.
const PERCENTILES: [(&str, u64); 5] = [("p50", 50), ("p90", 90), ("p95", 95), ("p99", 99), ("max", 100)];

/// The discriminant is the base-10 logarithm of the unit in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LatencyUnit {
    Nanoseconds = 0,
    Microseconds = 3,
    Milliseconds = 6,
    Seconds = 9,
}

/// The symbols of the units. Each precedes those that are a suffix of it.
pub const UNIT_SYMBOLS: [(&str, LatencyUnit); 5] = [
    ("ns", LatencyUnit::Nanoseconds),
    ("us", LatencyUnit::Microseconds),
    ("µs", LatencyUnit::Microseconds),
    ("ms", LatencyUnit::Milliseconds),
    ("s", LatencyUnit::Seconds),
];

#[derive(Clone, Debug)]
pub struct LatencyColumn {
    pub name: String,
    /// The units of integers and of numbers with a fraction.
    units: [LatencyUnit; 2],
}

/// Which forms the values of a file have, in a column whose unit depends on their form.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct NumberForms {
    has_integer: bool,
    has_fraction: bool,
}

impl NumberForms {
    /// Adds the form of `value`, a duration. Zero and a value with its own unit are the same in any unit.
    pub fn add_value(&mut self, value: &[u8]) {
        let has_fraction = value.iter().any(|byte| FRACTION_MARKS.contains(&char::from(*byte)));
        let is_bare_number = !value.ends_with(b"s");
        self.has_fraction |= is_bare_number && has_fraction;
        self.has_integer |= is_bare_number && !has_fraction && value.iter().any(|&byte| byte != b'0');
    }

    pub fn merge(&mut self, other: NumberForms) {
        self.has_integer |= other.has_integer;
        self.has_fraction |= other.has_fraction;
    }

    pub fn is_mixed(self) -> bool {
        self.has_integer && self.has_fraction
    }
}

/// The characters that make a number a fraction, as in `0.5` and `5e-1`.
const FRACTION_MARKS: [char; 3] = ['.', 'e', 'E'];

/// A value that is not a duration.
#[derive(Debug, PartialEq)]
pub struct InvalidLatency;

impl LatencyColumn {
    /// Without `unit`, a suffix of `name` such as `_ms` gives the unit, which is otherwise seconds.
    pub fn new(name: &str, unit: Option<LatencyUnit>) -> LatencyColumn {
        let suffix = name.rsplit_once('_').map(|(_, suffix)| suffix);
        let named_unit = UNIT_SYMBOLS.iter().find(|(symbol, _)| Some(*symbol) == suffix).map(|&(_, unit)| unit);
        let units = match unit.or(named_unit) {
            Some(unit) => [unit; 2],
            // IIS logs whole milliseconds, and CloudFront seconds with three decimals.
            None if name == "time-taken" => [LatencyUnit::Milliseconds, LatencyUnit::Seconds],
            None => [LatencyUnit::Seconds; 2],
        };
        LatencyColumn { name: name.to_owned(), units }
    }

    /// Returns true if the unit depends on the form of a number, so that a file must have only one form.
    pub fn has_inferred_unit(&self) -> bool {
        self.units[0] != self.units[1]
    }

    /// Parses `padded[..len]` as nanoseconds. Returns `None` for `-` or a negative number, which mean unknown.
    #[inline(always)]
    pub fn parse_nanos(&self, padded: &[u8], len: usize) -> Result<Option<u64>, InvalidLatency> {
        if let Some((mantissa @ 0.., scale)) = number::parse_short(padded, len, DecimalMark::Point)
            && let Some(exponent) = (self.units[usize::from(scale > 0)] as u32).checked_sub(scale)
        {
            return mantissa
                .checked_mul(POWERS_OF_TEN[exponent as usize])
                .map(|nanos| Some(nanos as u64))
                .ok_or(InvalidLatency);
        }
        self.parse_list(&padded[..len])
    }

    /// Sums a list of durations such as nginx's `0.1, 0.2 : 0.3`. Each may end with the symbol of its unit.
    #[inline(never)]
    fn parse_list(&self, text: &[u8]) -> Result<Option<u64>, InvalidLatency> {
        let (text, mut total) = (str::from_utf8(text).map_err(|_| InvalidLatency)?, None::<u64>);
        for item in text.split(", ").flat_map(|group| group.split(" : ")).map(str::trim).filter(|&item| item != "-") {
            let suffixed = UNIT_SYMBOLS.iter().find_map(|&(symbol, unit)| Some((item.strip_suffix(symbol)?, unit)));
            let (digits, unit) = suffixed.unwrap_or((item, self.units[usize::from(item.contains(FRACTION_MARKS))]));
            let nanos = digits.parse::<f64>().map_err(|_| InvalidLatency)? * 10f64.powi(unit as i32);
            if nanos.is_nan() || nanos > i64::MAX as f64 {
                return Err(InvalidLatency);
            }
            if nanos >= 0.0 {
                total = Some(total.unwrap_or(0).saturating_add(nanos.round() as u64));
            }
        }
        Ok(total)
    }
}

/// Returns the name and the value in milliseconds of each nearest-rank percentile, or nothing if there are no hits.
/// `histogram` yields ascending nanoseconds and their hit counts, which add up to `hit_count`.
pub fn compute_percentiles(histogram: impl Iterator<Item = (u64, u64)>, hit_count: u64) -> Vec<(&'static str, f64)> {
    let (mut percentiles, mut rank) = (Vec::new(), 0);
    for (nanos, hits) in histogram {
        rank += hits;
        let reached =
            PERCENTILES[percentiles.len()..].iter().take_while(|(_, percent)| 100 * rank >= percent * hit_count);
        percentiles.extend(reached.map(|&(name, _)| (name, nanos as f64 / 1e6)));
    }
    percentiles
}

#[test]
fn durations_are_parsed_as_nanoseconds() {
    for (name, text, expected) in [
        ("request_time", "0.250", Ok(Some(250_000_000))),
        ("request_time", "1e-3", Ok(Some(1_000_000))),
        ("request_time_us", "1234", Ok(Some(1_234_000))),
        ("time-taken", "15", Ok(Some(15_000_000))),
        ("time-taken", "0.002", Ok(Some(2_000_000))),
        ("upstream_response_time", "0.1, - : 0.2", Ok(Some(300_000_000))),
        ("duration", "1.5ms", Ok(Some(1_500_000))),
        ("duration", "-1", Ok(None)),
        ("duration", "-", Ok(None)),
        ("duration", "10:00:00", Err(InvalidLatency)),
        ("duration", "99999999999", Err(InvalidLatency)),
    ] {
        let padded = [text.as_bytes(), &[0; 32]].concat();
        assert_eq!(LatencyColumn::new(name, None).parse_nanos(&padded, text.len()), expected, "{text}");
    }
}
