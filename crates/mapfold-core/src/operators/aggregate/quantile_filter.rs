//! Reads the quantile inputs of a large group, retaining only those near its quantiles (Floyd and Rivest's selection).
//!
//! A first pass over the group's records samples the inputs. A second pass retains those between two sample values
//! around each quantile, and counts the others. If a quantile falls outside, a third pass retains all inputs.

use std::ops::RangeInclusive;

use super::quantile::QuantileValues;
use crate::Result;
use crate::spill::Merge;

/// For fewer inputs than this, sampling costs more than it saves.
const MIN_FILTERED_COUNT: u64 = 16 << 10;
const MAX_SAMPLE_LEN: f64 = 16_384.0;
/// The ranks from which a quantile is computed are within this distance of their floating-point estimate.
const RANK_TOLERANCE: u64 = 2;

/// Calls `callback` with each batch of ordered float bits at the start of `merge` whose subkey is `subkey`.
fn for_each_batch(merge: &mut Merge, subkey: &[u8], mut callback: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    while let Some(record) = merge.next_with_prefix(subkey)? {
        callback(record.value())?;
    }
    Ok(())
}

/// Adds the next records of `merge` that have `subkey` to `values`, which must be empty. Only the quantiles at
/// `fractions`, which must be ascending, can then be computed. `estimated_count` of inputs affects only the speed.
pub(super) fn read_inputs(
    merge: &mut Merge,
    subkey: &[u8],
    estimated_count: u64,
    fractions: &[f64],
    values: &mut QuantileValues,
) -> Result<()> {
    if estimated_count < MIN_FILTERED_COUNT {
        return for_each_batch(merge, subkey, |batch| values.add_floats(batch));
    }
    let mut start = merge.clone();
    let (mut sample, count) = sample_inputs(&mut merge.clone(), subkey, estimated_count as f64)?;
    let mut filter = RangeFilter::new(&mut sample, fractions);
    for_each_batch(merge, subkey, |batch| filter.add_batch(batch, values))?;
    if filter.has_quantiles(count, fractions) {
        values.set_skipped_counts(count, filter.list_skipped_counts());
        return Ok(());
    }
    values.clear();
    for_each_batch(&mut start, subkey, |batch| values.add_floats(batch))
}

/// Returns evenly spaced inputs, and the number of all inputs. An odd stride avoids the period of most periodic inputs.
fn sample_inputs(merge: &mut Merge, subkey: &[u8], estimated_count: f64) -> Result<(Vec<u64>, u64)> {
    let stride = (estimated_count / estimated_count.powf(2.0 / 3.0).min(MAX_SAMPLE_LEN)) as usize | 1;
    let (mut sample, mut index, mut count) = (Vec::new(), stride / 2, 0);
    for_each_batch(merge, subkey, |batch| {
        let floats = batch.as_chunks().0;
        while let Some(bytes) = floats.get(index) {
            sample.push(u64::from_ne_bytes(*bytes));
            index += stride;
        }
        index -= floats.len();
        count += floats.len() as u64;
        Ok(())
    })?;
    Ok((sample, count))
}

struct RetainedRange {
    bounds: RangeInclusive<u64>,
    /// The number of inputs below `bounds`, which is the rank of the first input within.
    first_rank: u64,
    count: u64,
}

struct RangeFilter {
    /// Disjoint, in ascending order.
    ranges: Vec<RetainedRange>,
    scratch: Vec<u64>,
}

impl RangeFilter {
    fn new(sample: &mut [u64], fractions: &[f64]) -> RangeFilter {
        let mut ranges = Vec::<RetainedRange>::new();
        for fraction in fractions {
            // The number of sample values below a quantile is binomial. The margin is four standard deviations.
            let center = fraction * sample.len() as f64;
            let margin = 4.0 * (center * (1.0 - fraction)).sqrt() + 4.0;
            let mut select_value = |rank: f64| {
                (0.0..sample.len() as f64).contains(&rank).then(|| *sample.select_nth_unstable(rank as usize).1)
            };
            let mut low = select_value(center - margin).unwrap_or(0);
            let mut high = select_value(center + margin).unwrap_or(u64::MAX);
            while let Some(RetainedRange { bounds, .. }) = ranges.pop_if(|last| low <= *last.bounds.end()) {
                (low, high) = (low.min(*bounds.start()), high.max(*bounds.end()));
            }
            ranges.push(RetainedRange { bounds: low..=high, first_rank: 0, count: 0 });
        }
        RangeFilter { ranges, scratch: Vec::new() }
    }

    /// Adds the inputs of `batch` that are within a range to `values`.
    fn add_batch(&mut self, batch: &[u8], values: &mut QuantileValues) -> Result<()> {
        let floats = batch.as_chunks().0;
        self.scratch.resize(self.scratch.len().max(floats.len()), 0);
        for range in &mut self.ranges {
            let (low, width) = (*range.bounds.start(), range.bounds.end() - range.bounds.start());
            let (retained, mut retained_count, mut less_count) = (self.scratch.as_mut_slice(), 0, 0);
            for float in floats.iter().map(|bytes| u64::from_ne_bytes(*bytes)) {
                let (distance, is_less) = float.overflowing_sub(low);
                retained[retained_count] = float;
                retained_count += usize::from(distance <= width);
                less_count += u64::from(is_less);
            }
            range.first_rank += less_count;
            range.count += retained_count as u64;
            values.add_floats(bytemuck::cast_slice(&retained[..retained_count]))?;
        }
        Ok(())
    }

    /// Returns true if the retained inputs, out of `count`, determine the quantile at each of `fractions`.
    fn has_quantiles(&self, count: u64, fractions: &[f64]) -> bool {
        fractions.iter().map(|fraction| (fraction * (count - 1) as f64) as u64).all(|rank| {
            let (first, last) = (rank.saturating_sub(RANK_TOLERANCE), (rank + RANK_TOLERANCE).min(count - 1));
            self.ranges.iter().any(|range| range.first_rank <= first && last < range.first_rank + range.count)
        })
    }

    /// Returns the first rank of each range, and the number of smaller inputs that were not retained.
    fn list_skipped_counts(&self) -> Vec<(u64, u64)> {
        let mut retained_count = 0;
        Vec::from_iter(self.ranges.iter().map(|range| {
            let skipped_count = range.first_rank - retained_count;
            retained_count += range.count;
            (range.first_rank, skipped_count)
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operators::aggregate::quantile::to_ordered_bits;
    use crate::runtime::memory::Pool;
    use crate::spill::Shuffle;
    use crate::types::Number;

    #[test]
    fn filtered_quantiles_equal_those_of_all_inputs() {
        const COUNT: usize = 27_000;
        let mut rng = fastrand::Rng::with_seed(3);
        let random: Vec<_> = (0..COUNT).map(|_| rng.f64() - 0.5).collect();
        // The last input has the period of the sampling stride, so its sample has one value.
        let generators: [&dyn Fn(usize) -> f64; 5] = [
            &|index| random[index],
            &|index| index as f64,
            &|index| (random[index] * 4.0).floor(),
            &|_| 7.0,
            &|index| (index % 31) as f64,
        ];
        let percentage_lists: [&[i64]; 4] = [&[50], &[0, 100], &[1, 25, 50, 51, 99], &[90, 95]];
        for (generate, pool_size) in generators.iter().flat_map(|generate| [(generate, 0), (generate, 1 << 20)]) {
            let floats: Vec<_> = (0..COUNT).map(|index| to_ordered_bits(generate(index))).collect();
            let mut expected = QuantileValues::new(usize::MAX);
            expected.add_floats(bytemuck::cast_slice(&floats)).unwrap();
            let shuffle = Shuffle::new(Pool::new(pool_size), 1);
            let mut sorter = shuffle.create_sorter(1 << 20);
            floats.chunks(700).for_each(|batch| sorter.push(b"ga", 1, bytemuck::cast_slice(batch)).unwrap());
            sorter.push(b"gb", 1, b"next").unwrap();
            sorter.finish().unwrap();
            for (percentages, memory_limit) in percentage_lists.into_iter().zip([usize::MAX, 1 << 20, 4096, 1 << 20]) {
                let (mut merge, mut actual) = (shuffle.merge().unwrap(), QuantileValues::new(memory_limit));
                let fractions: Vec<_> = percentages.iter().map(|&percentage| percentage as f64 / 100.0).collect();
                assert!(merge.next_group().unwrap());
                read_inputs(&mut merge, b"a", COUNT as u64, &fractions, &mut actual).unwrap();
                assert_eq!(merge.next_in_group().unwrap().unwrap().value(), b"next");
                for fraction in percentages.iter().map(|&percentage| Number::Small(percentage, 2)) {
                    let [actual, expected] = [&mut actual, &mut expected].map(|values| {
                        let discrete = values.select_quantile(&fraction, true).unwrap().unwrap().to_f64();
                        (discrete, values.compute_quantile(&fraction, true).unwrap())
                    });
                    assert_eq!(actual, expected, "{fraction}");
                }
            }
        }
    }
}
