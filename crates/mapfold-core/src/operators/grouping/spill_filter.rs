//! Drops a row of a top-N instead of spilling it, if N rows of its group with smaller sort keys have been spilled.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::runtime::memory::{PREFETCH_DISTANCE, prefetch};

/// The largest N for which a filter is used. Each row is compared with N bounds.
pub(super) const MAX_FILTERED_LIMIT: usize = 32;

pub(super) struct SpillFilter {
    /// For each key of a dictionary, the high halves of the sort key heads of `limit` spilled rows. Any distinct rows are
    /// valid bounds, and a row is stored only once, so concurrent updates may overwrite each other. They are
    /// allocated when the first row is spilled.
    bounds: OnceLock<Vec<AtomicU32>>,
    bound_count: usize,
    limit: usize,
}

impl SpillFilter {
    /// Creates a filter for those of `key_count` keys whose bounds fit in `max_size` bytes. It retains all rows of other keys.
    pub fn new(key_count: usize, limit: usize, max_size: usize) -> SpillFilter {
        SpillFilter {
            bounds: OnceLock::new(),
            bound_count: (key_count * limit).min(max_size / size_of::<u32>()),
            limit,
        }
    }

    pub fn memory_usage(&self) -> usize {
        self.bound_count * size_of::<u32>()
    }

    /// Retains the `[row, key id]` pairs of `rows` that may be among the first of their key. The caller must spill them.
    pub fn retain_candidates(&self, rows: &mut Vec<[u32; 2]>, heads: &[u64]) {
        let create_bounds = || (0..self.bound_count).map(|_| AtomicU32::new(u32::MAX)).collect();
        let (bounds, limit, mut count) = (self.bounds.get_or_init(create_bounds).as_slice(), self.limit, 0);
        for index in 0..rows.len() {
            let upcoming_start = rows.get(index + PREFETCH_DISTANCE).map_or(0, |&[_, id]| id as usize * limit);
            prefetch(bounds, upcoming_start);
            prefetch(bounds, upcoming_start + limit - 1);
            let [row, id] = rows[index];
            let bounds = bounds.get(id as usize * limit..(id as usize + 1) * limit);
            if bounds.is_none_or(|bounds| insert_head(bounds, (heads[row as usize] >> u32::BITS) as u32)) {
                rows[count] = [row, id];
                count += 1;
            }
        }
        rows.truncate(count);
    }
}

/// Replaces the largest of `bounds` with `head` and returns true, unless `head` exceeds it.
#[inline(always)]
fn insert_head(bounds: &[AtomicU32], head: u32) -> bool {
    // With its index in the low half, the largest bound is found without a branch.
    let pack_bound = |(index, bound): (u64, &AtomicU32)| u64::from(bound.load(Relaxed)) << u32::BITS | index;
    let largest = (0..).zip(bounds).map(pack_bound).fold(0, u64::max);
    let is_candidate = u64::from(head) <= largest >> u32::BITS;
    if is_candidate {
        bounds[largest as u32 as usize].store(head, Relaxed);
    }
    is_candidate
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_is_dropped_only_if_enough_earlier_rows_of_its_key_are_smaller() {
        let mut rng = fastrand::Rng::with_seed(2);
        let heads: Vec<_> = (0..600).map(|_| (u64::MAX - (40 << 32)) + rng.u64(..=40 << 32)).collect();
        let rows: Vec<_> = (0..600).map(|row| [row, rng.u32(..5)]).collect();
        for limit in [1, 2, 10] {
            let is_candidate = |&[row, id]: &[u32; 2]| {
                let is_smaller = |other: u32| heads[other as usize] >> 32 < heads[row as usize] >> 32;
                id == 4
                    || rows[..row as usize].iter().filter(|other| other[1] == id && is_smaller(other[0])).count()
                        < limit
            };
            let mut retained = rows.clone();
            SpillFilter::new(5, limit, 4 * limit * size_of::<u32>()).retain_candidates(&mut retained, &heads);
            assert_eq!(retained, Vec::from_iter(rows.iter().copied().filter(is_candidate)));
        }
    }
}
