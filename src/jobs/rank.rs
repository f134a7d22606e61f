//! PageRank. In each iteration, every node sums the contributions of its in-neighbours in id order.
//!
//! Sums over all nodes use fixed-size chunks, so ranks are bit-identical for any thread count and memory limit.

use std::num::NonZeroUsize;
use std::sync::Mutex;

use super::graph::{
    ColumnOrder, CsrMatrix, Graph, GraphBudget, GraphFormat, IdTable, MemoryCost, RowEndpoint, TiledMatrix,
    compute_per_row,
};
use super::row_buffer::RowBuffer;
use super::top_n::TopN;
use crate::jobs::graph::GraphQuery;
use crate::{Result, fail};
use mapfold_core::block::Kind;
use mapfold_core::buffer::Buffer;
use mapfold_core::executor::{IndexSource, Job, lock};
use mapfold_core::spill::Shuffle;
use mapfold_core::types::number::write_float;

/// The number of nodes plus edges that justifies one more thread.
const WORK_PER_THREAD: usize = 64 << 10;

pub struct PageRankJob {
    pub format: GraphFormat,
    /// If true, each edge also counts in the reverse direction.
    pub undirected: bool,
    /// The damping factor, from 0 to 1.
    pub damping: f64,
    pub stop: StopCondition,
    pub top: Option<NonZeroUsize>,
}

#[derive(Clone, Copy)]
pub enum StopCondition {
    AfterIterations(u32),
    /// Stops once an iteration changes the ranks by less than `tolerance` (L1 norm). Fails after `max_iterations`.
    Converged {
        tolerance: f64,
        max_iterations: u32,
    },
}

/// A chunk of consecutive nodes, with its partial sums from the last iteration.
struct NodeChunk<'a> {
    ranks: &'a mut [f64],
    /// The out-degree of each node.
    out_degrees: &'a [u32],
    /// The sum of the ranks' absolute changes.
    change: f64,
    /// The total rank of dangling nodes, which have no outgoing edges.
    dangling_rank: f64,
}

impl NodeChunk<'_> {
    /// Computes each node's rank from its incoming sum in `sums`, then overwrites that sum with the node's contribution
    /// per outgoing edge.
    fn update_ranks(&mut self, sums: &mut [f64], base: f64, damping: f64) {
        let (mut change, mut dangling_rank) = (0.0, 0.0);
        for ((sums, rank), &degree) in sums.iter_mut().zip(self.ranks.iter_mut()).zip(self.out_degrees) {
            let new_rank = base + damping * *sums;
            change += (new_rank - std::mem::replace(rank, new_rank)).abs();
            dangling_rank += new_rank * f64::from(degree == 0);
            *sums = new_rank / f64::from(degree.max(1));
        }
        (self.change, self.dangling_rank) = (change, dangling_rank);
    }
}

impl PageRankJob {
    pub fn run(&self, job: &Job, query: &GraphQuery) -> Result<()> {
        let open_output = |inference| query.open_output(job, &["id", "rank"], &[inference]);
        let ((output, edges), ranked) = (self.format.read_edges(job, query, &open_output)?, job.create_shuffle());
        job.run_stage("build the graph, run the rounds, and sort by rank", &IndexSource(1), |task| {
            task.for_each_item(|_, context| {
                let row_endpoint = if self.undirected { RowEndpoint::Both } else { RowEndpoint::Source };
                let Graph { ids, matrices: [adjacency], budget: _budget } = Graph::build(
                    job,
                    &edges,
                    [row_endpoint],
                    ColumnOrder::Unspecified,
                    &[MemoryCost { shared: 28, per_thread: 8 }],
                )?;
                let mut ranks = vec![0.0; ids[0].id_count()];
                context.add_to_counter("ids", ranks.len() as i64);
                context.add_to_counter("rounds", self.run_power_iteration(job, adjacency, &mut ranks)?.into());
                self.sort_by_rank(job, &ids[0], &ranks, &ranked)
            })
        })?;
        job.run_output_stage("merge and write", &ranked, &output, |task| {
            let mut row_buffer = RowBuffer::default();
            task.for_each_item(|merge, context| {
                while let Some(record) = merge.next_record()? {
                    let rank = f64::from_bits(!u64::from_be_bytes(bytemuck::pod_read_unaligned(&record.key()[..8])));
                    let id = row_buffer.block.append_cell_with(Kind::Text, |text| record.append_value(text));
                    let rank = row_buffer.block.append_cell_with(Kind::Float, |text| write_float(rank, text));
                    row_buffer.push([id, rank], context)?;
                }
                row_buffer.flush(context)
            })
        })?;
        output.commit(job)
    }

    /// Computes `ranks` by power iteration, and returns the number of iterations.
    fn run_power_iteration(&self, job: &Job, adjacency: CsrMatrix, ranks: &mut [f64]) -> Result<u32> {
        let node_count = ranks.len();
        let out_degrees = compute_per_row(job, node_count, |node, ()| Ok(adjacency.degree(node) as u32))?;
        let thread_count = 1 + out_degrees.iter().map(|&degree| 1 + degree as usize).sum::<usize>() / WORK_PER_THREAD;
        let tiles = TiledMatrix::new(job, adjacency, node_count)?;
        let chunks = ranks.chunks_mut(TiledMatrix::MIN_BAND_WIDTH).zip(out_degrees.chunks(TiledMatrix::MIN_BAND_WIDTH));
        let mut chunks: Vec<_> = chunks
            .map(|(ranks, out_degrees)| NodeChunk { ranks, out_degrees, change: 0.0, dangling_rank: 0.0 })
            .collect();
        let update_chunks = |chunks: &mut [NodeChunk], sums: &mut [f64], base: f64| {
            let chunks = chunks.iter_mut().zip(sums.chunks_mut(TiledMatrix::MIN_BAND_WIDTH));
            chunks.for_each(|(chunk, sums)| chunk.update_ranks(sums, base, self.damping));
        };
        // The contributions of the previous iteration and of the current one.
        let (mut contributions, mut next_contributions) = (vec![0.0; node_count], vec![0.0; node_count]);
        update_chunks(&mut chunks, &mut contributions, 1.0 / node_count as f64);
        let mut iteration_count = 0;
        loop {
            let change = chunks.iter().map(|chunk| chunk.change).sum::<f64>();
            match self.stop {
                _ if node_count == 0 => return Ok(0),
                StopCondition::AfterIterations(iteration_limit) if iteration_count == iteration_limit => {
                    return Ok(iteration_count);
                }
                StopCondition::Converged { tolerance, .. } if iteration_count > 0 && change < tolerance => {
                    return Ok(iteration_count);
                }
                StopCondition::Converged { tolerance, max_iterations: most_rounds }
                    if iteration_count == most_rounds =>
                {
                    fail!(
                        "the ranks did not converge: round {iteration_count} changed them by {change:.1e}, and --tolerance is \
                     {tolerance:e}; raise that or --max-rounds, lower --damping, or set --rounds"
                    )
                }
                _ => iteration_count += 1,
            }
            let dangling_rank = chunks.iter().map(|chunk| chunk.dangling_rank).sum::<f64>();
            let base = (1.0 - self.damping + self.damping * dangling_rank) / node_count as f64;
            let passes = next_contributions
                .chunks_mut(tiles.pass_width())
                .zip(chunks.chunks_mut(tiles.pass_width() / TiledMatrix::MIN_BAND_WIDTH));
            let passes = Mutex::new(passes.enumerate());
            job.run_in_parallel(thread_count, |_| {
                let mut scratch = Vec::new();
                for (pass, (sums, chunks)) in std::iter::from_fn(|| lock(&passes).next()) {
                    sums.fill(0.0);
                    tiles.accumulate_pass(pass, &contributions, sums, &mut scratch)?;
                    update_chunks(chunks, sums, base);
                }
                Ok(())
            })?;
            std::mem::swap(&mut contributions, &mut next_contributions);
        }
    }

    /// Adds the nodes to be output to `ranked`, keyed by descending rank and then by id.
    fn sort_by_rank(&self, job: &Job, ids: &IdTable, ranks: &[f64], ranked: &Shuffle) -> Result<()> {
        // Ranks are non-negative, so their bit patterns have the same order as their values.
        let sort_key = |node: usize| (!ranks[node].to_bits(), node as u32);
        let max_key = self.top.filter(|top| top.get() < ranks.len()).and_then(|top| {
            let mut top_keys = TopN::new(top.get());
            top_keys.extend((0..ranks.len()).map(sort_key));
            top_keys.into_last()
        });
        job.run_in_parallel(ranks.len().div_ceil(WORK_PER_THREAD), |next_index| {
            let mut sorter = ranked.create_sorter(GraphBudget::compute_scratch_size(job).min(8 << 20));
            let nodes = std::iter::from_fn(next_index)
                .flat_map(|index| (index * WORK_PER_THREAD..ranks.len()).take(WORK_PER_THREAD));
            for (rank, node) in
                nodes.map(sort_key).filter(|&sort_key| max_key.is_none_or(|max_key| sort_key <= max_key))
            {
                let write_key = |out: &mut Buffer| {
                    out.append(&rank.to_be_bytes());
                    out.append(&node.to_be_bytes());
                    usize::MAX
                };
                sorter.emit(write_key, |out| ids.append_text(node, out))?;
            }
            sorter.finish()
        })
    }
}
