//! Reads edges from a table with one source column and one target column.

use super::{EdgeSet, GraphQuery};
use crate::{Result, fail};
use mapfold_core::block::{Block, Cell};
use mapfold_core::executor::Job;
use mapfold_core::expr::Expr;
use mapfold_core::format::text::DelimitedInfo;
use mapfold_core::format::{Column, SourceFormat, TextInference};
use mapfold_core::io::output::Output;
use mapfold_core::message::{quote_value, warn_once};
use mapfold_core::operators::build_pipeline;
use mapfold_core::plan::{ColumnId, PreparedPlan, Relation};

/// Common column names of edge lists. If the ids are text, only these names distinguish a header from a data row.
const COMMON_HEADER_NAMES: &str =
    "follower followed followee following from to source target src dst person friend user";

/// Whether sources and targets share one id domain, or have two, such as users and items in a bipartite graph.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IdDomains {
    One = 1,
    Two = 2,
}

/// Evaluates the source id and the target id of each row.
pub struct EndpointEvaluator {
    pub columns: [ColumnId; 2],
    labels: [String; 2],
}

impl EndpointEvaluator {
    /// Adds the columns of `endpoints` to `table`.
    pub fn bind(table: &mut Relation, endpoints: &[Expr; 2]) -> Result<EndpointEvaluator> {
        let columns = [table.add_column(&endpoints[0])?, table.add_column(&endpoints[1])?];
        Ok(EndpointEvaluator { columns, labels: endpoints.each_ref().map(Expr::format_label) })
    }

    /// Overwrites `ids` with the source and target ids, as spans of `block`. Rejects rows in which either id is null.
    pub fn evaluate(&self, block: &mut Block, ids: &mut [Vec<Cell>; 2]) {
        for ((&column, label), ids) in self.columns.iter().zip(&self.labels).zip(ids) {
            ids.clone_from(&block.columns[column]);
            if ids.iter().fold(false, |any_invalid, id| any_invalid | id.is_null_or_empty() | !id.is_span()) {
                for (row, id) in ids.iter_mut().enumerate() {
                    *id = block.materialize_span(*id);
                    if id.is_null_or_empty() {
                        block.reject_row(row, format!("{label} is missing, and an edge needs both ids"));
                    }
                }
            }
            let is_padded = |id: &&[u8]| id.trim_ascii().len() < id.len();
            if let Some(id) = ids.iter().take(4).map(|&id| block.get_bytes(id)).find(is_padded) {
                let id = quote_value(id);
                warn_once(
                    "padded ids",
                    &format!("{label} holds {id}, whose spaces are part of the id; trim(…) drops them"),
                );
            }
        }
    }
}

pub fn read_edge_table(
    job: &Job,
    query: &GraphQuery,
    endpoints: &[Expr; 2],
    open_output: &dyn Fn(TextInference) -> Result<Output>,
) -> Result<(Output, EdgeSet)> {
    let mut table = query.bind_table(job, endpoints)?;
    let (path, schema) = (table.get_main_input().path(), table.get_main_input().schema());
    if *endpoints == [0, 1].map(|index| Expr::Column(Column::Numbered(index)))
        && matches!(schema.source_format, SourceFormat::Delimited(_))
    {
        match schema.own_fields().len() {
            1 => super::lists::reject_single_column(job, table.get_main_input())?,
            0 | 2 => {}
            column_count => {
                if !query.read_options.ragged {
                    super::lists::reject_adjacency_lists(job, table.get_main_input())?;
                }
                let text = format!("{path}: of {column_count} columns, only the first two are read, as one edge");
                warn_once("edges", &text);
            }
        }
    }
    if let SourceFormat::Delimited(DelimitedInfo { possible_header: Some(row), .. }) = &schema.source_format
        && row
            .iter()
            .filter(|field| COMMON_HEADER_NAMES.split(' ').any(|name| field.name.eq_ignore_ascii_case(name)))
            .count()
            > 1
    {
        fail!("{path}: row 1 looks like a header; pass -H if it is one, or --no-header");
    }
    let endpoints = EndpointEvaluator::bind(&mut table, endpoints)?;
    let [source_inference, target_inference] = table.derive_text_inferences(endpoints.columns);
    let output = open_output(source_inference.max(target_inference))?;
    let pipeline = build_pipeline(job, &PreparedPlan::new(job, table, endpoints.columns.into())?)?;
    let edges = EdgeSet::new(job, IdDomains::One);
    pipeline.run(job, "encode the ids", |task| {
        let (mut collector, mut ids) = (edges.create_collector(job, job.task_memory()), Default::default());
        task.for_each_block(|block, context| {
            context.compute_without_rejected_rows(block, |block| endpoints.evaluate(block, &mut ids))?;
            collector.add_edges(block, &ids[0], &ids[1])
        })?;
        collector.finish()
    })?;
    Ok((output, edges))
}
