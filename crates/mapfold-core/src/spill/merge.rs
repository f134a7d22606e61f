//! A k-way merge of sorted runs, read by record or by group.
//!
//! A loser tree holds the [code](super::key_code) of each run's next key, so most comparisons do not access a record. The
//! base of a loser's code is the key that it lost to.

use std::sync::Arc;

use super::key_code::{
    EXHAUSTED, KeyCode, KeySuffix, MAX_CODED_LEN, get_cursor_index, has_long_key, order_long_pair, order_pair,
};
use super::record::Record;
use super::run::{Cursor, Run};
use crate::Result;
use crate::buffer::{Buffer, load_u128_prefix};

/// A clone reads the same records independently.
#[derive(Clone, Default)]
pub struct Merge {
    cursors: Vec<Cursor>,
    /// The overall winner, then the loser at each node. The parent node of cursor `c` is `(c + tree.len()) / 2`.
    /// The length is a power of two, so all paths to the root are equally long and the loop branch is predictable.
    tree: Vec<KeyCode>,
    /// Each cursor's next code, if already loaded, so that comparisons need not wait for the record to be read.
    next_codes: Vec<Option<KeyCode>>,
    /// The length of the prefix common to all keys in the range.
    depth: usize,
    /// True if any key so far was longer than one chunk.
    has_long_keys: bool,
    /// True if the winner's record has been returned to the caller.
    is_winner_consumed: bool,
    /// Scratch space for the previous key of a cursor.
    base_key: Buffer,
    group: Buffer,
    in_group: bool,
    /// The position of the range's first record. Adding a record's index in the range gives its position.
    pub position: u64,
}

impl Merge {
    pub(super) fn new(runs: &[Arc<Run>], lower: &[u8], upper: Option<&[u8]>) -> Result<Merge> {
        let depth = lower.iter().zip(upper.unwrap_or_default()).take_while(|(left, right)| left == right).count();
        let (upper, mut merge) = (upper.map(Arc::from), Merge { depth, ..Merge::default() });
        for run in runs {
            merge.cursors.extend(Cursor::new(run, lower, upper.clone())?);
        }
        merge.next_codes = vec![None; merge.cursors.len()];
        merge.tree = vec![EXHAUSTED; merge.cursors.len().next_power_of_two()];
        merge.tree[0] = merge.build_subtree(1);
        Ok(merge)
    }

    /// Builds the subtree rooted at `node`, and returns its winner.
    fn build_subtree(&mut self, node: usize) -> KeyCode {
        if let Some(cursor) = node.checked_sub(self.tree.len()) {
            let encode_key = |run_cursor: &Cursor| get_key(run_cursor, self.depth).encode_chunk(0);
            let code = self.cursors.get(cursor).map_or(EXHAUSTED, encode_key) | cursor as KeyCode;
            self.has_long_keys |= has_long_key(code);
            return code;
        }
        let (left, right) = (self.build_subtree(2 * node), self.build_subtree(2 * node + 1));
        let (winner, loser) = order_long_pair(left, right, |cursor| get_key(&self.cursors[cursor], self.depth));
        self.tree[node] = loser;
        winner
    }

    /// Advances the winner's cursor and updates the tree. The merge must not be exhausted.
    #[inline(always)]
    fn advance(&mut self) -> Result<()> {
        let cursor = get_cursor_index(self.tree[0]);
        let code = match self.next_codes[cursor] {
            Some(code) => self.cursors[cursor].advance().map(|_| code)?,
            None => self.load_next_code(cursor)?,
        };
        self.has_long_keys |= has_long_key(code);
        let (depth, Merge { tree, cursors, next_codes, has_long_keys, .. }) = (self.depth, self);
        next_codes[cursor] = None;
        if let Some(next) = cursors[cursor].peek_loaded() {
            next_codes[cursor] =
                Some(KeySuffix::from_record(next, depth).encode(cursor, || get_key(&cursors[cursor], depth)));
        }
        if *has_long_keys {
            propagate_code(tree, cursor, code, |left, right| {
                order_long_pair(left, right, |cursor| get_key(&cursors[cursor], depth))
            });
        } else {
            propagate_code(tree, cursor, code, order_pair);
        }
        Ok(())
    }

    /// Advances `cursor`, which may replace its loaded block, and returns the code of its new key.
    #[inline(never)]
    fn load_next_code(&mut self, cursor: usize) -> Result<KeyCode> {
        let KeySuffix { padded, len } = get_key(&self.cursors[cursor], self.depth);
        self.base_key.clear();
        self.base_key.append_padded(padded, len.min(MAX_CODED_LEN));
        let base = KeySuffix { padded: self.base_key.padded(), len: self.base_key.len() };
        let has_record = self.cursors[cursor].advance()?;
        Ok(if has_record { get_key(&self.cursors[cursor], self.depth).encode(cursor, || base) } else { EXHAUSTED })
    }

    #[inline(always)]
    fn advance_if_consumed(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_winner_consumed) { self.advance() } else { Ok(()) }
    }

    #[inline(always)]
    fn current_record(&self) -> Option<Record<'_>> {
        self.cursors.get(get_cursor_index(*self.tree.first()?)).map(Cursor::record)
    }

    /// Returns the next record without consuming it.
    #[inline(always)]
    pub fn peek(&mut self) -> Result<Option<Record<'_>>> {
        self.advance_if_consumed()?;
        Ok(self.current_record())
    }

    /// Returns the next record, regardless of group boundaries.
    #[inline(always)]
    pub fn next_record(&mut self) -> Result<Option<Record<'_>>> {
        self.advance_if_consumed()?;
        self.is_winner_consumed = self.current_record().is_some();
        Ok(self.current_record())
    }

    /// Skips the rest of the current group and moves to the next. Returns false if no group remains.
    #[inline]
    pub fn next_group(&mut self) -> Result<bool> {
        while self.next_in_group()?.is_some() {}
        self.advance_if_consumed()?;
        let Some(cursor) = self.tree.first().and_then(|&winner| self.cursors.get(get_cursor_index(winner))) else {
            return Ok(false);
        };
        let record = cursor.record();
        self.group.clear();
        self.group.append_padded(&record.bytes.padded()[record.extent.key..], record.group().len());
        self.in_group = true;
        Ok(true)
    }

    /// Returns the group key that [`Merge::next_group`] moved to.
    pub fn group(&self) -> &[u8] {
        &self.group
    }

    /// Makes the record that was returned by the last call the next record again.
    pub(crate) fn unread_record(&mut self) {
        self.is_winner_consumed = false;
    }

    /// Returns true if the next record is in the current group and its subkey starts with `prefix`.
    #[inline]
    pub(crate) fn has_next_with_prefix(&mut self, prefix: &[u8]) -> Result<bool> {
        Ok(self.has_next_in_group()? && self.current_record().is_some_and(|next| next.subkey().starts_with(prefix)))
    }

    /// Returns the next record if it is in the current group and its subkey starts with `prefix`.
    #[inline]
    pub(crate) fn next_with_prefix(&mut self, prefix: &[u8]) -> Result<Option<Record<'_>>> {
        if self.has_next_with_prefix(prefix)? { self.next_in_group() } else { Ok(None) }
    }

    /// Returns true if the next record is in the current group.
    #[inline(always)]
    pub(crate) fn has_next_in_group(&mut self) -> Result<bool> {
        if !self.in_group {
            return Ok(false);
        }
        self.advance_if_consumed()?;
        let (len, group_key) = (self.group.len(), self.group.padded());
        self.in_group = matches!(self.current_record(), Some(record) if {
            (record.group().len() == len) & (load_u128_prefix(record.padded_key_and_value(), len) == load_u128_prefix(group_key, len))
                && (len <= 16 || are_keys_equal(record.padded_key_and_value(), group_key, len))
        });
        Ok(self.in_group)
    }

    /// Returns the next record if it is in the current group.
    #[inline(always)]
    pub fn next_in_group(&mut self) -> Result<Option<Record<'_>>> {
        if !self.has_next_in_group()? {
            return Ok(None);
        }
        self.is_winner_consumed = true;
        Ok(self.current_record())
    }
}

#[inline(always)]
fn get_key(cursor: &Cursor, depth: usize) -> KeySuffix<'_> {
    KeySuffix::from_record(cursor.record(), depth)
}

/// Returns true if two padded keys have the same first `len` bytes. For usual lengths, this is faster than `memcmp`.
#[inline(always)]
fn are_keys_equal(left: &[u8], right: &[u8], len: usize) -> bool {
    let mut offset = 0;
    while offset + 16 < len && left[offset..offset + 16] == right[offset..offset + 16] {
        offset += 16;
    }
    load_u128_prefix(&left[offset..], len - offset) == load_u128_prefix(&right[offset..], len - offset)
}

/// Propagates a cursor's new code from its leaf to the root.
#[inline(always)]
fn propagate_code(
    tree: &mut [KeyCode],
    cursor: usize,
    mut winner: KeyCode,
    compare: impl Fn(KeyCode, KeyCode) -> (KeyCode, KeyCode),
) {
    let mut node = (cursor + tree.len()) / 2;
    while node > 0 {
        (winner, tree[node]) = compare(winner, tree[node]);
        node /= 2;
    }
    tree[0] = winner;
}
