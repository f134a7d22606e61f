//! Common friends of every pair of people: the adjacency matrix times its transpose, computed one row at a time.
//!
//! Only one person's pairs are in memory at once. The output is ordered by the first id, then by the second.

use std::num::NonZeroU32;

use super::graph::{Graph, GraphBudget, GraphFormat, MemoryCost, RowEndpoint, plan_morsels, split_in_parallel};
use super::row_buffer::RowBuffer;
use crate::jobs::graph::GraphQuery;
use crate::{Result, fail};
use mapfold_core::block::{Cell, Kind};
use mapfold_core::executor::{IndexSource, Job, TaskContext};
use mapfold_core::sync::LazyResult;

/// The number of common friends per morsel, chosen so that a morsel's rows fit in the output's reorder buffer.
const MORSEL_COST: u64 = 64 << 10;

pub struct FriendsJob {
    pub format: GraphFormat,
    /// If true, each edge also counts in the reverse direction.
    pub undirected: bool,
    /// The minimum number of common friends for a pair to be output.
    pub min_common: NonZeroU32,
    /// If true, output the number of common friends instead of their ids.
    pub counts_only: bool,
}

impl FriendsJob {
    pub fn run(&self, job: &Job, query: &GraphQuery) -> Result<()> {
        let names = ["a", "b", if self.counts_only { "count" } else { "friends" }];
        let (output, edges) =
            self.format.read_edges(job, query, &|inference| query.open_output(job, &names, &[inference; 3]))?;
        let row_endpoints =
            if self.undirected { [RowEndpoint::Both; 2] } else { [RowEndpoint::Source, RowEndpoint::Target] };
        let graph =
            LazyResult::new(|| Graph::load(job, &edges, row_endpoints, &[MemoryCost { shared: 16, per_thread: 20 }]));
        let morsels = plan_morsels(job, "build the lists and their transpose", || {
            let Graph { ids, matrices: [adjacency, transpose], .. } = graph.get()?;
            split_in_parallel(job, ids[0].id_count(), MORSEL_COST, |person, scratch| {
                Ok(adjacency.read_row(person, scratch)?.iter().map(|&friend| transpose.degree(friend) as u64).sum())
            })
        })?;
        job.run_output_stage(
            "intersect each person's list with the later ones",
            &IndexSource(morsels.len()),
            &output,
            |task| {
                let mut writer = PairWriter::default();
                task.for_each_item(|morsel_index, context| {
                    let graph = graph.get()?;
                    morsels[*morsel_index]
                        .clone()
                        .try_for_each(|person| writer.write_pairs(self, graph, person, context))?;
                    writer.row_buffer.flush(context)
                })
            },
        )?;
        output.commit(job)
    }
}

/// One task's scratch space for computing and writing the pairs of one person.
#[derive(Default)]
struct PairWriter {
    /// Per person: first the number of common friends, then the write cursor into `common_friends`. Zero between calls.
    counters: Vec<u32>,
    /// The people who have at least one friend in common with the current person.
    candidates: Vec<u32>,
    common_friends: Vec<u32>,
    scratch: [Vec<u32>; 2],
    row_buffer: RowBuffer,
}

/// Calls `on_friend` for each friend of `person` in order, with the people from index `first` on who list that friend.
#[inline(always)]
fn for_each_friend(
    graph: &Graph<2>,
    (person, first): (u32, u32),
    [friend_scratch, neighbor_scratch]: &mut [Vec<u32>; 2],
    mut on_friend: impl FnMut(u32, &[u32]),
) -> Result<()> {
    let friends = graph.matrices[0].read_row(person, friend_scratch)?;
    for (step, &friend) in friends.iter().enumerate() {
        graph.matrices[1].prefetch_rows(friends, step);
        let in_neighbors = graph.matrices[1].read_row(friend, neighbor_scratch)?;
        on_friend(friend, &in_neighbors[in_neighbors.partition_point(|&neighbor| neighbor < first)..]);
    }
    Ok(())
}

impl PairWriter {
    fn write_pairs(
        &mut self,
        job: &FriendsJob,
        graph: &Graph<2>,
        person: u32,
        context: &mut TaskContext,
    ) -> Result<()> {
        let PairWriter { counters, candidates, common_friends, scratch, row_buffer } = self;
        let ids = &graph.ids[0];
        counters.resize(ids.id_count(), 0);
        candidates.clear();
        for_each_friend(graph, (person, person + 1), scratch, |_, in_neighbors| {
            // No branch depends on a counter, so that their cache misses overlap.
            let mut len = candidates.len();
            candidates.extend_from_slice(in_neighbors);
            let (slots, counters) = (candidates.as_mut_slice(), counters.as_mut_slice());
            for &other in in_neighbors {
                slots[len] = other;
                len += usize::from(counters[other as usize] == 0);
                counters[other as usize] += 1;
            }
            candidates.truncate(len);
        })?;
        if job.min_common.get() > 1 {
            candidates.retain(|&other| {
                let common_count = &mut counters[other as usize];
                *common_count = if *common_count < job.min_common.get() { 0 } else { *common_count };
                *common_count > 0
            });
        }
        ids.prefetch(candidates.iter().copied().take(1024));
        candidates.sort_unstable();
        if job.counts_only {
            return candidates.iter().try_for_each(|&other| {
                let count = Cell::from_count(std::mem::take(&mut counters[other as usize]).into());
                let row = [
                    ids.store_in_block(person, &mut row_buffer.block),
                    ids.store_in_block(other, &mut row_buffer.block),
                    count,
                ];
                row_buffer.push(row, context)
            });
        }
        let (mut remaining, max_batch_entries) =
            (candidates.as_slice(), (GraphBudget::compute_scratch_size(context.job()) / 4).min(1 << 30) as u32);
        while let Some(&first) = remaining.first() {
            // Slot 0 absorbs the writes for people below `min_common`; their cursors stay at 0.
            let (mut end, mut batch_len) = (1, 0);
            while let Some(&other) = remaining.get(batch_len).filter(|_| end <= max_batch_entries) {
                end += std::mem::replace(&mut counters[other as usize], end);
                batch_len += 1;
            }
            let batch;
            (batch, remaining) = remaining.split_at(batch_len);
            common_friends.resize(common_friends.len().max(end as usize), 0);
            for_each_friend(graph, (person, first), scratch, |friend, in_neighbors| {
                for &other in in_neighbors.iter().take_while(|&&other| other <= batch[batch_len - 1]) {
                    let cursor = &mut counters[other as usize];
                    common_friends[*cursor as usize] = friend;
                    *cursor += u32::from(*cursor > 0);
                }
            })?;
            let mut start = 1;
            for &other in batch {
                let end = std::mem::take(&mut counters[other as usize]) as usize;
                let (person_id, other_id, text_start) = (
                    ids.store_in_block(person, &mut row_buffer.block),
                    ids.store_in_block(other, &mut row_buffer.block),
                    row_buffer.block.text.len(),
                );
                for &friend in &common_friends[std::mem::replace(&mut start, end)..end] {
                    ids.append_list_item(friend, &mut row_buffer.block.text);
                    row_buffer.block.text.push(b',');
                }
                let len = row_buffer.block.text.len() - 1 - text_start;
                if len > Cell::MAX_LEN {
                    fail!("the common friends of a pair exceed the field size limit of 256 MiB; try --count");
                }
                row_buffer.push([person_id, other_id, Cell::span(Kind::Text, text_start, len)], context)?;
            }
        }
        Ok(())
    }
}
