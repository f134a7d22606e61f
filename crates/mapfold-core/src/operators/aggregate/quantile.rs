//! Exact quantiles of any number of values, computed by selection over floats.
//!
//! A decimal of up to 15 digits round-trips through its nearest float. Longer decimals are also passed as sorted text,
//! which determines the exact value that a selected float represents.

use std::io::BufRead;

use fearless_simd::{Level, dispatch};

use crate::Result;
use crate::block::{Cell, CellSummary, Kind};
use crate::buffer::Buffer;
use crate::error::IoContext;
use crate::storage::{ReadAt, SPILL_IO_SIZE, SpillBuffer, SpillFile};
use crate::types::Number;
use crate::types::number::{self, BigDecimal, DecimalMark, POWERS_OF_TEN, compute_ratio};

/// Maps `float` to bits whose unsigned order equals the float order.
#[inline(always)]
pub fn to_ordered_bits(float: f64) -> u64 {
    let bits = (float + 0.0).to_bits();
    bits ^ ((bits as i64 >> 63) as u64 | 1 << 63)
}

fn from_ordered_bits(bits: u64) -> f64 {
    f64::from_bits(bits ^ ((!bits as i64 >> 63) as u64 | 1 << 63))
}

/// Returns the ordered float bits of a decimal, or `None` unless it is short enough to round-trip.
#[inline(always)]
pub fn encode_short_decimal(mantissa: i64, scale: u32) -> Option<u64> {
    let power = POWERS_OF_TEN.get(scale as usize).filter(|_| mantissa.abs() < POWERS_OF_TEN[15])?;
    Some(to_ordered_bits(mantissa as f64 / *power as f64))
}

/// Replaces `floats` with the ordered bits of `cells` if all are doubles or all are short decimals. Otherwise clears it.
pub(super) fn encode_cells(cells: &[Cell], summary: CellSummary, floats: &mut Vec<u64>) {
    let (are_doubles, mut are_all_valid) = (summary.has_only(Kind::Double), true);
    floats.resize(if are_doubles || summary.has_only(Kind::Decimal) { cells.len() } else { 0 }, 0);
    dispatch!(Level::new(), _simd => if are_doubles {
        floats.iter_mut().zip(cells).for_each(|(float, cell)| *float = to_ordered_bits(cell.to_double()));
    } else {
        for (float, cell) in floats.iter_mut().zip(cells) {
            let bits = encode_short_decimal(cell.mantissa(), cell.scale());
            (*float, are_all_valid) = (bits.unwrap_or(0), are_all_valid & bits.is_some());
        }
    });
    floats.truncate(if are_all_valid { cells.len() } else { 0 });
}

/// Returns the ordered float bits of `number`, and whether the float round-trips to `number`.
pub fn encode_number(number: &Number) -> (u64, bool) {
    let float = number.to_f64();
    let is_exact =
        matches!(number, Number::Float(_)) || float.is_finite() && Number::Float(float).compare(number).is_eq();
    (to_ordered_bits(float), is_exact)
}

/// The quantile inputs of one group. They spill to a file when they exceed the memory limit.
pub struct QuantileValues {
    in_memory: Vec<u64>,
    max_in_memory: usize,
    spilled: Option<SpillFile>,
    count: u64,
    /// If only ranges of the values were added: the first rank of each, and the number of smaller values not added.
    skipped_counts: Vec<(u64, u64)>,
    /// The values that do not round-trip through a float, one per line in ascending order.
    precise: Option<SpillBuffer>,
}

impl QuantileValues {
    pub fn new(memory_limit: usize) -> QuantileValues {
        QuantileValues {
            in_memory: Vec::new(),
            max_in_memory: memory_limit / 8,
            spilled: None,
            count: 0,
            skipped_counts: Vec::new(),
            precise: None,
        }
    }

    pub fn clear(&mut self) {
        self.in_memory.clear();
        self.skipped_counts.clear();
        (self.spilled, self.count, self.precise) = (None, 0, None);
    }

    /// Adds `floats`, which holds ordered float bits in native byte order.
    pub fn add_floats(&mut self, floats: &[u8]) -> Result<()> {
        self.count += floats.len() as u64 / 8;
        self.in_memory.extend(floats.as_chunks().0.iter().map(|bytes| u64::from_ne_bytes(*bytes)));
        if self.in_memory.len() > self.max_in_memory {
            let file = self.spilled.get_or_insert_default();
            file.append(bytemuck::cast_slice(&self.in_memory))?;
            self.in_memory.clear();
        }
        Ok(())
    }

    /// Declares that the added values are ranges of `count` values. A quantile's ranks must be within one range.
    pub(super) fn set_skipped_counts(&mut self, count: u64, skipped_counts: Vec<(u64, u64)>) {
        (self.count, self.skipped_counts) = (count, skipped_counts);
    }

    /// Converts a rank among all values to a rank among the added values.
    fn convert_rank(&self, rank: u64) -> u64 {
        rank - self.skipped_counts.iter().rfind(|(first_rank, _)| *first_rank <= rank).map_or(0, |range| range.1)
    }

    /// Records the exact value of `number`, whose float is added separately. Calls must be in ascending order.
    pub fn add_precise(&mut self, number: &Number) -> Result<()> {
        let mut line = Buffer::default();
        number.write(&mut line);
        line.push(b'\n');
        self.precise.get_or_insert_with(|| SpillBuffer::new(self.max_in_memory)).append(&line)
    }

    /// Returns the quantile at `fraction`, interpolated linearly with a single rounding. If `are_floats` is set, the
    /// inputs have their binary values rather than those of their shortest text.
    pub fn compute_quantile(&mut self, fraction: &Number, are_floats: bool) -> Result<Option<f64>> {
        let Some(last_rank) = self.count.checked_sub(1) else { return Ok(None) };
        let position = fraction.multiply(&Number::Small(last_rank as i64, 0));
        let rank = self.convert_rank(position.floor().to_integer().unwrap_or(0) as u64);
        let weight = position.subtract(&position.floor());
        let low = self.select_rank(rank)?;
        if weight.is_zero() {
            return Ok(Some(from_ordered_bits(low)));
        }
        let high = match self.in_memory.get(rank as usize + 1..).filter(|_| self.spilled.is_none()) {
            Some(larger_values) => larger_values.iter().copied().min().unwrap_or(low),
            None => self.select_rank(rank + 1)?,
        };
        let (low, high) = if are_floats {
            let [low, high] = [low, high].map(from_ordered_bits);
            if !low.is_finite() || !high.is_finite() || weight == Number::Small(5, 1) {
                return Ok(Some(low.midpoint(high)));
            }
            [low, high].map(|float| Number::Big(BigDecimal::try_from(float).unwrap_or_default())).into()
        } else {
            (self.resolve_exact_value(rank, low)?, self.resolve_exact_value(rank + 1, high)?)
        };
        Ok(Some(compute_ratio(&low.add(&high.subtract(&low).multiply(&weight)), &Number::Small(1, 0))))
    }

    /// Returns the least value at or below which at least `fraction` of the values lie.
    pub fn select_quantile(&mut self, fraction: &Number, are_floats: bool) -> Result<Option<Number>> {
        if self.count == 0 {
            return Ok(None);
        }
        let negated_count = fraction.multiply(&Number::Small(-(self.count as i64), 0)).floor().to_integer();
        let rank = self.convert_rank(negated_count.unwrap_or(0).unsigned_abs().saturating_sub(1));
        let bits = self.select_rank(rank)?;
        Ok(Some(if are_floats {
            Number::Float(from_ordered_bits(bits))
        } else {
            self.resolve_exact_value(rank, bits)?
        }))
    }

    fn for_each_float(&mut self, mut callback: impl FnMut(u64)) -> Result<()> {
        self.in_memory.iter().copied().for_each(&mut callback);
        let Some(file) = &self.spilled else { return Ok(()) };
        let mut floats = Vec::new();
        for offset in (0..file.size()).step_by(SPILL_IO_SIZE) {
            floats.resize((file.size() - offset).min(SPILL_IO_SIZE as u64) as usize / 8, 0u64);
            file.read_at(offset, bytemuck::cast_slice_mut(&mut floats))?;
            floats.iter().copied().for_each(&mut callback);
        }
        Ok(())
    }

    /// Returns the float bits at the zero-based `rank`. Spilled values use radix selection, 16 bits per pass.
    fn select_rank(&mut self, mut rank: u64) -> Result<u64> {
        if self.spilled.is_none() {
            return Ok(*self.in_memory.select_nth_unstable(rank as usize).1);
        }
        let mut selected_bits = 0;
        for shift in [48, 32, 16, 0] {
            let mut counts = vec![0u64; 1 << 16];
            self.for_each_float(|float| {
                counts[(float >> shift) as usize & 0xFFFF] += u64::from((float ^ selected_bits) >> shift >> 16 == 0)
            })?;
            let digit = counts
                .iter()
                .position(|&count| rank.checked_sub(count).inspect(|&remaining| rank = remaining).is_none());
            selected_bits |= (digit.unwrap_or(0) as u64) << shift;
        }
        Ok(selected_bits)
    }

    /// Returns the exact value at `rank`, given its ordered `float` bits.
    fn resolve_exact_value(&mut self, rank: u64, float: u64) -> Result<Number> {
        let mut text = Buffer::default();
        number::write_float(from_ordered_bits(float), &mut text);
        let round_trip_value =
            number::parse(&text, DecimalMark::Point).unwrap_or(Number::Float(from_ordered_bits(float)));
        let Some(precise) = self.precise.take() else { return Ok(round_trip_value) };
        let (mut less_count, mut equal_count) = (0, 0);
        self.for_each_float(|other| {
            (less_count, equal_count) = (less_count + u64::from(other < float), equal_count + u64::from(other == float))
        })?;
        // Among the values with this float, those that round-trip sort between the smaller and the larger precise
        // values.
        let scan_precise_values = |callback: &mut dyn FnMut(Number)| {
            precise.create_reader().split(b'\n').try_for_each(|line| {
                line.map(|line| {
                    number::parse(&line, DecimalMark::Point)
                        .filter(|candidate| encode_number(candidate).0 == float)
                        .into_iter()
                        .for_each(&mut *callback)
                })
            })
        };
        let (mut round_trip_count, mut current_rank, mut selected) = (equal_count, less_count, None);
        scan_precise_values(&mut |_| round_trip_count -= 1).at("a spill file")?;
        scan_precise_values(&mut |number| {
            if current_rank + if number.compare(&round_trip_value).is_gt() { round_trip_count } else { 0 } == rank {
                selected = Some(number);
            }
            current_rank += 1;
        })
        .at("a spill file")?;
        self.precise = Some(precise);
        Ok(selected.unwrap_or(round_trip_value))
    }
}
