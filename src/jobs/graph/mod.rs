//! Sparse graphs with arbitrary text ids, for `friends`, `rank` and `recommend`.
//!
//! The first stage builds an [`EdgeSet`]: each task dictionary-encodes its ids, and shuffles the dictionary entries and
//! the encoded edges. One task then builds the [`Graph`]: it assigns global indexes in id order and sorts the edges
//! into compressed sparse rows. Per-id state must fit in memory; edges spill to a temporary file.

mod budget;
mod edge_set;
mod edges;
mod id_encoder;
mod ids;
mod integer_set;
mod list_parser;
mod lists;
mod matrix;
mod numbering;
mod parallel;
mod partitioned_buffer;
mod query;
mod snapshot;
mod tiles;

pub use budget::{GraphBudget, MemoryCost};
pub use edge_set::EdgeSet;
pub use edges::{EndpointEvaluator, IdDomains};
pub use ids::IdTable;
pub use list_parser::ListFormat;
pub use matrix::{ColumnOrder, CsrMatrix};
pub use parallel::{compute_per_row, map_in_parallel};
use partitioned_buffer::{ArrayAllocator, PartitionedBuffer};
pub use query::GraphQuery;
use snapshot::{SnapshotReader, SnapshotWriter};
pub use tiles::TiledMatrix;

use std::ops::Range;

use crate::Result;
use mapfold_core::executor::{IndexSource, Job};
use mapfold_core::expr::Expr;
use mapfold_core::format::TextInference;
use mapfold_core::io::output::Output;

/// The representation of the graph in the input.
pub enum GraphFormat {
    /// One row per edge. The expressions yield the source id and the target id.
    Edges([Expr; 2]),
    /// One adjacency list per line.
    Lists(ListFormat),
}

impl GraphFormat {
    /// Calls `open_output` with the type inference of the ids, and then runs the stage that reads the edges.
    pub fn read_edges(
        &self,
        job: &Job,
        query: &GraphQuery,
        open_output: &dyn Fn(TextInference) -> Result<Output>,
    ) -> Result<(Output, EdgeSet)> {
        match self {
            GraphFormat::Edges(endpoints) => edges::read_edge_table(job, query, endpoints, open_output),
            GraphFormat::Lists(list_format) => {
                Ok((open_output(TextInference::Keys)?, lists::read_adjacency_lists(job, query, *list_format)?))
            }
        }
    }
}

/// Selects which endpoint of an edge is the matrix row. The other endpoint is the column.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RowEndpoint {
    Source,
    Target,
    Both,
}

/// The ids of a graph and its adjacency matrices, one per requested [`RowEndpoint`].
pub struct Graph<const MATRICES: usize> {
    /// One table per id domain.
    pub ids: Vec<IdTable>,
    pub matrices: [CsrMatrix; MATRICES],
    pub budget: GraphBudget,
}

impl<const MATRICES: usize> Graph<MATRICES> {
    /// Like [`Graph::build`], for a graph that several stages use. On a cluster, the first stage must be a single task,
    /// which builds the graph and stages it for the tasks of later ones.
    pub fn load(
        job: &Job,
        edges: &EdgeSet,
        row_endpoints: [RowEndpoint; MATRICES],
        id_costs: &[MemoryCost],
    ) -> Result<Self> {
        if edges.snapshot.total_size().record_count > 0 {
            return Graph::read_snapshot(job, &mut SnapshotReader::new(&edges.snapshot)?, id_costs.len());
        }
        let graph = Graph::build(job, edges, row_endpoints, ColumnOrder::Ascending, id_costs)?;
        if job.is_task() {
            graph.write_snapshot(SnapshotWriter::new(&edges.snapshot, GraphBudget::compute_scratch_size(job)))?;
        }
        Ok(graph)
    }

    fn write_snapshot(&self, mut writer: SnapshotWriter) -> Result<()> {
        let MemoryCost { shared, per_thread } = self.budget.get_required();
        let id_count = self.ids.iter().map(IdTable::id_count).sum();
        let entry_count = self.matrices.iter().map(CsrMatrix::count_entries).sum();
        [shared, per_thread, id_count, entry_count].into_iter().try_for_each(|count| writer.write_count(count))?;
        self.ids.iter().try_for_each(|ids| ids.write_snapshot(&mut writer))?;
        self.matrices.iter().try_for_each(|matrix| matrix.write_snapshot(&mut writer))?;
        writer.finish()
    }

    fn read_snapshot(job: &Job, reader: &mut SnapshotReader, domain_count: usize) -> Result<Self> {
        let mut budget = GraphBudget::new(job);
        let cost = MemoryCost { shared: reader.read_count()?, per_thread: reader.read_count()? };
        budget.reserve_required(job, cost, reader.read_count()?)?;
        let allocator = ArrayAllocator::new(budget.reserve_optional(job, 4 * reader.read_count()?));
        let ids = (0..domain_count).map(|_| IdTable::read_snapshot(reader)).collect::<Result<_>>()?;
        let mut matrices = [(); MATRICES].map(|()| CsrMatrix::default());
        for matrix in &mut matrices {
            *matrix = CsrMatrix::read_snapshot(reader, &allocator)?;
        }
        Ok(Graph { ids, matrices, budget })
    }

    /// Builds the graph. Call it from a task, once per process. `id_costs` is the caller's own memory per id, for each
    /// id domain.
    pub fn build(
        job: &Job,
        edges: &EdgeSet,
        row_endpoints: [RowEndpoint; MATRICES],
        column_order: ColumnOrder,
        id_costs: &[MemoryCost],
    ) -> Result<Self> {
        let dictionaries = edges.read_dictionaries()?;
        let mut budget = GraphBudget::new(job);
        let (ids, index_mapping) = numbering::assign_global_indexes(job, edges, &dictionaries, id_costs, &mut budget)?;
        let id_counts = [ids[0].id_count(), ids[ids.len() - 1].id_count()];
        let shapes = row_endpoints
            .map(|endpoint| if endpoint == RowEndpoint::Target { [id_counts[1], id_counts[0]] } else { id_counts });
        let copies_per_edge: usize =
            row_endpoints.iter().map(|&endpoint| if endpoint == RowEndpoint::Both { 2 } else { 1 }).sum();
        let entry_count = copies_per_edge * dictionaries.iter().map(|dictionary| dictionary.edge_count).sum::<usize>();
        // The matrices are read repeatedly and the partitioned buffers only once, so the matrices reserve memory first.
        let allocator = ArrayAllocator::new(budget.reserve_optional(job, 4 * entry_count));
        let buffer_reservation = budget::reserve_up_to(job, 8 * entry_count);
        let buffer_bytes = buffer_reservation.as_ref().map_or(0, |reservation| reservation.bytes());
        let buffers = shapes.map(|[row_count, _]| {
            PartitionedBuffer::new(CsrMatrix::count_partitions(row_count), buffer_bytes / MATRICES)
        });
        job.run_in_parallel(dictionaries.len(), |next_index| {
            let mut writers = buffers.each_ref().map(|buffer| {
                buffer.create_writer(0..buffer.partition_count(), GraphBudget::compute_scratch_size(job) / MATRICES)
            });
            let shifts = shapes.map(|[row_count, _]| CsrMatrix::compute_shift(row_count));
            while let Some(index) = next_index() {
                let dictionary = index_mapping.load_dictionary(index, &dictionaries[index])?;
                let (target_domain, source_count) = (ids.len() - 1, dictionaries[index].id_counts[0]);
                let target_dictionary = &dictionary[target_domain * source_count..];
                edges.read_edges(&dictionaries[index], |pairs| {
                    index_mapping.decode_ids::<0>(pairs, 0, &dictionary);
                    index_mapping.decode_ids::<1>(pairs, target_domain, target_dictionary);
                    for ((writer, endpoint), shift) in writers.iter_mut().zip(row_endpoints).zip(shifts) {
                        if endpoint != RowEndpoint::Target {
                            pairs
                                .iter()
                                .try_for_each(|&[source, target]| writer.push(source >> shift, [source, target]))?;
                        }
                        if endpoint != RowEndpoint::Source {
                            pairs
                                .iter()
                                .try_for_each(|&[source, target]| writer.push(target >> shift, [target, source]))?;
                        }
                    }
                    Ok(())
                })?;
            }
            writers.into_iter().try_for_each(|writer| writer.finish())
        })?;
        let mut matrices = [(); MATRICES].map(|()| CsrMatrix::default());
        for ((matrix, buffers), shape) in matrices.iter_mut().zip(&buffers).zip(shapes) {
            *matrix = CsrMatrix::build(job, shape, column_order, buffers, &allocator)?;
        }
        Ok(Graph { ids, matrices, budget })
    }
}

/// Runs `build_morsels` as a single-task stage called `name`, and returns the row ranges that it produces.
pub fn plan_morsels(
    job: &Job,
    name: &str,
    build_morsels: impl Fn() -> Result<Vec<Range<u32>>> + Sync,
) -> Result<Vec<Range<u32>>> {
    let plans = job.run_stage(name, &IndexSource(1), |task| {
        let mut morsels = Vec::new();
        task.for_each_item(|_, _| build_morsels().map(|build_morsels| morsels = build_morsels))?;
        Ok(morsels)
    })?;
    Ok(plans.concat())
}

/// Like [`split_by_cost`] for the rows below `row_count`, on all threads. `row_cost` gets scratch space for a row.
pub fn split_in_parallel(
    job: &Job,
    row_count: usize,
    target_cost: u64,
    row_cost: impl Fn(u32, &mut Vec<u32>) -> Result<u64> + Sync,
) -> Result<Vec<Range<u32>>> {
    const ROWS_PER_CHUNK: usize = 16 << 10;
    let split_chunk = |start: usize, scratch: &mut Vec<u32>| {
        let rows = start as u32..row_count.min(start + ROWS_PER_CHUNK) as u32;
        split_by_cost(rows, target_cost, |row| row_cost(row, scratch))
    };
    Ok(map_in_parallel(job, (0..row_count).step_by(ROWS_PER_CHUNK), split_chunk)?.concat())
}

/// Splits `rows` into consecutive ranges. A range ends as soon as the sum of `row_cost` reaches `target_cost`.
fn split_by_cost(
    rows: Range<u32>,
    target_cost: u64,
    mut row_cost: impl FnMut(u32) -> Result<u64>,
) -> Result<Vec<Range<u32>>> {
    let (mut ranges, mut start, mut cost) = (Vec::new(), rows.start, 0);
    for row in rows.clone() {
        cost += row_cost(row)?;
        if cost >= target_cost || row + 1 == rows.end {
            ranges.push(start..row + 1);
            (start, cost) = (row + 1, 0);
        }
    }
    Ok(ranges)
}
