//! Assigns rows to partitions: by the hash of the key, or by ranges of the key and the order key.
//!
//! Ranges divide the rows of one key too, so a range or as-of join needs no equality to be partitioned. Each boundary is
//! the value of a right row, so a left row's as-of match is in its own partition. In a range join, a row goes to every
//! partition that its interval overlaps, and a matching pair meets in at least one.

use std::ops::Range;

use crate::Result;
use crate::block::Block;
use crate::executor::{Job, RowLocation};
use crate::hash::reduce_hash;
use crate::operators::join::chunk::Chunk;
use crate::operators::join::compiled::CompiledJoin;
use crate::operators::join::keys::hash_word;
use crate::operators::join::order_keys::{OrderKey, OrderKeys};
use crate::operators::join::probe::Prober;
use crate::operators::join::row_array::unpack_column;
use crate::operators::join::store::RowStore;

const HASH_SEED: u64 = 0xA076_1D64_78BD_642F;
const SAMPLES_PER_PARTITION: usize = 48;
const MAX_SAMPLE_LEN: usize = 64 << 10;
/// If the average right row would go to more partitions, they are chosen by hash instead.
const MAX_REPLICATION: usize = 3;

/// A key word and an order key.
type Boundary = (u64, OrderKey);

pub(super) enum Router {
    Hash {
        partition_count: usize,
    },
    /// Each boundary is the first value of a partition other than the first.
    Ranges {
        boundaries: Vec<Boundary>,
        is_as_of: bool,
    },
}

impl Router {
    /// Returns a router to about `partition_count` partitions for the right rows in `store`.
    pub fn choose(job: &Job, store: &RowStore, join: &CompiledJoin, partition_count: usize) -> Result<Router> {
        let (by_hash, prober) = (Router::Hash { partition_count }, &join.prober);
        let is_as_of = prober.get_as_of().is_some();
        // The copies of a right row could not agree on whether it is unmatched.
        if !is_as_of && !prober.layout.has_intervals || prober.kind.keeps_unmatched_right() {
            return Ok(by_hash);
        }
        let sample = sample_intervals(job, store, join, (SAMPLES_PER_PARTITION * partition_count).min(MAX_SAMPLE_LEN))?;
        let step = sample.len().div_ceil(partition_count).max(1);
        let mut boundaries: Vec<_> =
            sample.iter().skip(step).step_by(step).map(|&(word, lower, _)| (word, lower)).collect();
        boundaries.dedup();
        let count_copies = |&(word, lower, upper): &_| find_overlapping(&boundaries, word, lower, upper).count();
        let is_compact = sample.iter().map(count_copies).sum::<usize>() <= MAX_REPLICATION * sample.len();
        Ok(if is_compact { Router::Ranges { boundaries, is_as_of } } else { by_hash })
    }

    pub fn partition_count(&self) -> usize {
        match self {
            Router::Hash { partition_count } => *partition_count,
            Router::Ranges { boundaries, .. } => boundaries.len() + 1,
        }
    }

    /// Returns true if a left row may go to several partitions.
    pub fn replicates_rows(&self) -> bool {
        matches!(self, Router::Ranges { is_as_of: false, .. })
    }

    /// Returns the partitions of the left `row`, which has the key `word` and the order `keys`.
    #[inline(always)]
    pub fn route_left_row(&self, word: u64, keys: &OrderKeys, row: usize) -> Range<usize> {
        self.route_row(word, || {
            let last = keys.lower[row];
            let first = keys.upper.get(row).filter(|_| !keys.has_null(row)).map_or(last, |&upper| upper.min(last));
            (first, last)
        })
    }

    /// Like [`Router::route_left_row`], for a right row. `keys` must come from [`Router::encode_right_keys`].
    #[inline(always)]
    pub fn route_right_row(&self, word: u64, keys: &OrderKeys, row: usize) -> Range<usize> {
        self.route_row(word, || get_right_interval(keys, row))
    }

    #[inline(always)]
    fn route_row(&self, word: u64, get_interval: impl FnOnce() -> (OrderKey, OrderKey)) -> Range<usize> {
        match self {
            Router::Hash { partition_count } => {
                let partition = reduce_hash(hash_word(word, HASH_SEED), *partition_count);
                partition..partition + 1
            }
            Router::Ranges { boundaries, .. } => {
                let (first, last) = get_interval();
                find_overlapping(boundaries, word, first, last)
            }
        }
    }

    /// Returns the order keys of the right rows in `chunk`, if the router uses them. `block` is scratch space.
    pub fn encode_right_keys(&self, prober: &Prober, chunk: Chunk, block: &mut Block) -> OrderKeys {
        if matches!(self, Router::Hash { .. }) { OrderKeys::default() } else { encode_chunk(prober, chunk, block) }
    }
}

fn get_right_interval(keys: &OrderKeys, row: usize) -> (OrderKey, OrderKey) {
    let first = keys.lower[row];
    (first, keys.upper.get(row).filter(|_| !keys.has_null(row)).map_or(first, |&upper| upper.max(first)))
}

/// Returns the partitions that hold the values of the key `word` from `first` to `last`.
fn find_overlapping(boundaries: &[Boundary], word: u64, first: OrderKey, last: OrderKey) -> Range<usize> {
    let start = boundaries.partition_point(|&boundary| boundary <= (word, first));
    start..start + 1 + boundaries[start..].iter().take_while(|&&boundary| boundary <= (word, last)).count()
}

fn encode_chunk(prober: &Prober, chunk: Chunk, block: &mut Block) -> OrderKeys {
    block.reset(prober.layout.width);
    block.text.append(chunk.get_rows());
    block.locations.resize(chunk.row_count(), RowLocation::RESULT.0);
    let mut offsets: Vec<_> = chunk.iter_ranges().map(|range| range.start).collect();
    prober.layout.columns.iter().for_each(|&id| unpack_column(&block.text, &mut offsets, &mut block.columns[id]));
    prober.inequalities.as_ref().map(|inequalities| inequalities.right.encode_block(block)).unwrap_or_default()
}

/// Returns the key word and the interval of about `sample_len` rows of `store`, in ascending order.
fn sample_intervals(
    job: &Job,
    store: &RowStore,
    join: &CompiledJoin,
    sample_len: usize,
) -> Result<Vec<(u64, OrderKey, OrderKey)>> {
    let stride = (store.statistics.row_count / sample_len).max(1);
    let samples = job.run_stage(&format!("sample the ranges of {}", join.right_name), &store.shuffle, |task| {
        let (mut sample, mut block, mut next_row) = (Vec::new(), Block::default(), 0);
        task.for_each_item(|merge, _| {
            while let Some(record) = merge.next_record()? {
                let chunk = Chunk::from_record(record);
                if next_row < chunk.row_count() {
                    let keys = encode_chunk(&join.prober, chunk, &mut block);
                    for (row, word) in chunk.iter_words().enumerate().skip(next_row).step_by(stride) {
                        let (first, last) = get_right_interval(&keys, row);
                        sample.push((word, first, last));
                        next_row += stride;
                    }
                }
                next_row -= chunk.row_count();
            }
            Ok(())
        })?;
        Ok(sample)
    })?;
    let mut sample = samples.concat();
    sample.sort_unstable();
    Ok(sample)
}
