//! Detects input that is sorted by its group keys. Its earlier groups receive no more rows, so they can be flushed while
//! their table still fits in the CPU cache. The result of a job does not depend on the detection.

use std::cmp::Ordering;
use std::ops::Range;

use crate::buffer::Buffer;

/// Observes the blocks of one task, comparing one key of each.
#[derive(Default)]
pub(super) struct KeyOrder {
    /// The sort key and the group index of the last row so far. After a flush no group is earlier, so the index is unused.
    last_key: Buffer,
    last_group: u32,
    previous_key: Buffer,
    /// How each different key has compared with the previous one.
    direction: Option<Ordering>,
    is_unsorted: bool,
}

impl KeyOrder {
    /// Adds a block whose rows have `group_indexes`, and that added `new_groups` to its table.
    /// `push_key` appends the sort key of a group.
    pub fn add_block(
        &mut self,
        group_indexes: &[u32],
        new_groups: Range<usize>,
        push_key: impl FnOnce(usize, &mut Buffer) -> usize,
    ) {
        // A single group has no order.
        let Some(&last_group) = group_indexes.last().filter(|_| !self.is_unsorted && new_groups.end > 1) else {
            return;
        };
        let is_earlier_group = |group: u32| (group < new_groups.start as u32) & (group != self.last_group);
        self.is_unsorted = group_indexes.iter().fold(false, |has_any, &group| has_any | is_earlier_group(group));
        std::mem::swap(&mut self.previous_key, &mut self.last_key);
        self.last_key.clear();
        push_key(last_group as usize, &mut self.last_key);
        let ordering = (*self.last_key).cmp(&*self.previous_key);
        if !self.previous_key.is_empty() && ordering.is_ne() {
            self.is_unsorted |= ordering != *self.direction.get_or_insert(ordering);
        }
        self.last_group = last_group;
    }

    /// Returns true if all blocks so far appear sorted, in either direction.
    pub fn is_sorted(&self) -> bool {
        !self.is_unsorted && self.direction.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the result for each of `blocks`, in which a byte is a key. The table is never flushed.
    fn detect_order(blocks: &[&str]) -> Vec<bool> {
        let (mut order, mut keys) = (KeyOrder::default(), Vec::new());
        Vec::from_iter(blocks.iter().map(|block| {
            let initial_group_count = keys.len();
            let group_indexes = Vec::from_iter(block.bytes().map(|key| {
                keys.extend(Some(key).filter(|key| !keys.contains(key)));
                keys.iter().position(|&other| other == key).unwrap() as u32
            }));
            order.add_block(&group_indexes, initial_group_count..keys.len(), |group, out| {
                out.push(keys[group]);
                1
            });
            order.is_sorted()
        }))
    }

    #[test]
    fn input_is_sorted_until_a_key_recurs_or_the_direction_changes() {
        assert_eq!(detect_order(&["aab", "bcd", "", "dd", "ef"]), [false, true, true, true, true]);
        assert_eq!(detect_order(&["zy", "xw", "wv"]), [false, true, true]);
        assert_eq!(detect_order(&["ab", "cd", "eaf", "gh"]), [false, true, false, false]);
        assert_eq!(detect_order(&["mn", "op", "ab", "cd"]), [false, true, false, false]);
    }
}
