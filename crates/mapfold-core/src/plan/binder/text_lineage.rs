//! Traces the text of each column to its sources, which determine the type that a typed output may give it.

use std::collections::HashMap;

use super::scope::ColumnSource;
use crate::expr::{AggregateFunction, Expr, Function};
use crate::format::TextInference;
use crate::io::input::ScanColumn;
use crate::plan::bound::{BoundPlan, ColumnId, ColumnSet, Node};
use crate::types::ColumnType;

#[derive(Clone, Copy, Default)]
pub(super) struct TextOrigin {
    pub inference: TextInference,
    pub is_interval: bool,
}

/// The origin of each column of a plan.
#[derive(Default)]
pub(super) struct TextLineage {
    origins: HashMap<ColumnId, TextOrigin>,
    /// The inference of each scanned field, by table id and field index.
    field_inferences: HashMap<(usize, usize), TextInference>,
}

impl TextLineage {
    pub fn trace(plan: &BoundPlan) -> TextLineage {
        let mut lineage = TextLineage::default();
        lineage.add_plan(plan);
        for scan in plan.iter_scans() {
            for column in &scan.columns {
                if let Some(field_index) = scan.input.schema().find_source_index(&column.source) {
                    let inference = lineage.get_column_origin(column.id).inference;
                    let entry = lineage.field_inferences.entry((scan.table_id, field_index)).or_default();
                    *entry = inference.max(*entry);
                }
            }
        }
        lineage
    }

    pub fn get_source_origin(&self, source: &ColumnSource) -> TextOrigin {
        match source {
            ColumnSource::Table { table_id, field_index } => {
                let inference = self.field_inferences.get(&(*table_id, *field_index)).copied().unwrap_or_default();
                TextOrigin { inference, is_interval: false }
            }
            ColumnSource::Bound(Expr::BoundColumn(column)) => self.get_column_origin(column.index),
            ColumnSource::Bound(expr) => self.derive_origin([expr]),
        }
    }

    pub fn get_column_origin(&self, id: ColumnId) -> TextOrigin {
        self.origins.get(&id).copied().unwrap_or_default()
    }

    fn add_plan(&mut self, plan: &BoundPlan) {
        plan.inputs.iter().for_each(|input| self.add_plan(input));
        match &plan.node {
            Node::Scan(scan) => {
                for column in scan.columns.iter().filter(|column| scan.input.schema().has_typed_strings(&column.source))
                {
                    self.restrict_column(column.id, TextInference::Disabled);
                }
            }
            Node::Project { columns } => columns.iter().for_each(|(id, expr)| self.define_column(*id, [expr])),
            Node::Expand(node) => node.keys.iter().for_each(|(id, key)| self.define_column(*id, [key])),
            Node::Aggregate(node) => {
                for (id, key) in &node.keys {
                    self.define_column(*id, [key]);
                    self.restrict_column(*id, TextInference::Keys);
                }
                for (id, aggregate) in &node.aggregates {
                    use AggregateFunction::{First, Last, List, Max, Min, Mode};
                    match (&aggregate.function, &aggregate.argument) {
                        (Min | Max | First | Last | Mode, Some(values)) => self.define_column(*id, [values]),
                        (List, Some(values)) => self.restrict_column(*id, self.derive_inference(values)),
                        _ => {}
                    }
                }
            }
            Node::Window(window) => {
                self.add_keys(plan, &window.partition_by);
                window.calls.iter().for_each(|call| self.define_column(call.id, call.function.get_selected_values()));
            }
            Node::TopN { spec, .. } => self.add_keys(plan, &spec.keys),
            Node::Unnest(unnest) => self.restrict_column(unnest.value_column, self.derive_inference(&unnest.list)),
            Node::Unpivot(node) => self.define_column(node.value_column, &node.values),
            Node::Union { columns } | Node::Values { columns, .. } => {
                columns.iter().for_each(|column| self.define_column(column.id, &column.values))
            }
            Node::SharedScan(scan) => {
                for copy in &scan.columns {
                    self.origins.insert(copy.target, self.get_column_origin(copy.source));
                }
            }
            _ => {}
        }
    }

    /// Marks the columns that `keys` compare. A key that is a whole row compares every column of its table.
    fn add_keys(&mut self, plan: &BoundPlan, keys: &[Expr]) {
        let mut key_ids = ColumnSet::new();
        for key in keys {
            if let Some(Expr::BoundColumn(column)) = key.as_source_column() {
                key_ids.insert(column.index);
            }
        }
        for scan in plan.iter_scans() {
            let mut key_columns = scan.columns.iter().filter(|column| key_ids.contains(&column.id));
            if key_columns.any(|column| matches!(column.source, ScanColumn::Row(_) | ScanColumn::Raw)) {
                key_ids.extend(scan.columns.iter().map(|column| column.id));
                let fields = (0..scan.input.schema().fields.len()).map(|field_index| (scan.table_id, field_index));
                self.field_inferences.extend(fields.map(|field| (field, TextInference::Keys)));
            }
        }
        key_ids.into_iter().for_each(|id| self.restrict_column(id, TextInference::Keys));
    }

    fn restrict_column(&mut self, id: ColumnId, inference: TextInference) {
        let origin = self.origins.entry(id).or_default();
        origin.inference = origin.inference.max(inference);
    }

    fn define_column<'a>(&mut self, id: ColumnId, values: impl IntoIterator<Item = &'a Expr>) {
        self.origins.insert(id, self.derive_origin(values));
    }

    /// Returns the origin of a column that holds the results of all of `values`.
    fn derive_origin<'a>(&self, values: impl IntoIterator<Item = &'a Expr>) -> TextOrigin {
        let (mut inference, mut common_type) = (TextInference::Values, Some(ColumnType::Unknown));
        for value in values {
            inference = inference.max(self.derive_inference(value));
            common_type = common_type.and_then(|common_type| common_type.unify(value.result_type()));
        }
        TextOrigin { inference, is_interval: common_type == Some(ColumnType::INTERVAL) }
    }

    pub fn derive_inference(&self, expr: &Expr) -> TextInference {
        let inference = match expr {
            _ if !matches!(expr.result_type(), ColumnType::Text(_) | ColumnType::Unknown) => None,
            Expr::BoundColumn(column) => Some(self.get_column_origin(column.index).inference),
            Expr::Typed(_, inner) => Some(self.derive_inference(inner)),
            // A condition is not a source of the result.
            Expr::Call(Function::Case, arguments) => {
                arguments.chunks(2).filter_map(<[Expr]>::last).map(|branch| self.derive_inference(branch)).max()
            }
            Expr::Call(_, arguments) => arguments.iter().map(|argument| self.derive_inference(argument)).max(),
            _ => None,
        };
        inference.unwrap_or_default()
    }
}
