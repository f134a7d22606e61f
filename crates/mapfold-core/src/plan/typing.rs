//! Gives every expression of a bound plan its type.
//!
//! Each scan is sampled once. The type of a scanned column is inferred from that sample, so it is the same in every
//! clause, and the types of all other columns follow from their expressions.

use std::collections::HashMap;

use super::binder::mark_string_extremes;
use super::bound::{BoundPlan, ColumnCopy, ColumnId, DescribeNode, MergedColumn, Node, ScanNode, WindowNode};
use super::logical::{JoinKind, SortKey};
use crate::Result;
use crate::block::{Block, Cell};
use crate::executor::Job;
use crate::expr::sort_key::{Collation, EncodedKeys, SortKeyEncoder};
use crate::expr::{AggregateFunction, ColumnRef, Expr, Function, Sample};
use crate::message::warn_once;
use crate::types::{ColumnType, key};

struct TypeResolver<'a> {
    job: &'a Job,
    /// The first rows of each scan, side by side, and the values computed from them.
    sample: Block,
    /// The types of the columns that are not inferred from a scan's sample.
    column_types: HashMap<ColumnId, ColumnType>,
}

/// Returns the sample, in which each column has the index of its id.
pub(super) fn resolve_types(job: &Job, plan: &mut BoundPlan) -> Result<Block> {
    // A constant needs one row to be evaluated on.
    let sample = Block { locations: vec![0], ..Block::default() };
    let mut resolver = TypeResolver { job, sample, column_types: HashMap::new() };
    resolver.resolve_plan(plan).map(|()| resolver.sample)
}

impl TypeResolver<'_> {
    fn get_sample(&mut self) -> Sample<'_> {
        Sample { block: &mut self.sample, parse_options: self.job.parse_options() }
    }

    fn resolve_plan(&mut self, plan: &mut BoundPlan) -> Result<()> {
        plan.inputs.iter_mut().try_for_each(|input| self.resolve_plan(input))?;
        for expr in plan.node.collect_exprs_mut() {
            let with_known_types = expr.rewrite(&mut |subexpr| {
                let Expr::BoundColumn(column) = subexpr else { return Ok(None) };
                let column_type = self.column_types.get(&column.index);
                Ok(column_type.map(|&column_type| Expr::BoundColumn(ColumnRef { column_type, ..column.clone() })))
            })?;
            *expr = self.get_sample().resolve_types(&with_known_types)?;
        }
        mark_string_extremes(plan);
        match &mut plan.node {
            Node::Scan(scan) => self.add_scan_sample(scan)?,
            Node::Project { columns } => {
                columns.iter().try_for_each(|(id, expr)| self.define_column(*id, expr.result_type(), Some(expr)))?
            }
            Node::Unnest(unnest) => {
                let (value_type, values) = self.get_sample().sample_elements(&unnest.list)?;
                self.column_types.insert(unnest.value_column, value_type);
                self.column_types.extend(unnest.position_column.map(|id| (id, ColumnType::Decimal)));
                self.sample.ensure_width(unnest.value_column + 1);
                self.sample.columns[unnest.value_column] = values;
            }
            Node::Aggregate(node) => {
                node.keys.iter().try_for_each(|(id, key)| self.define_column(*id, key.result_type(), Some(key)))?;
                for (id, aggregate) in &node.aggregates {
                    use AggregateFunction::{First, Last, Max, Min};
                    let values =
                        aggregate.argument.as_ref().filter(|_| matches!(aggregate.function, Min | Max | First | Last));
                    self.define_column(*id, aggregate.result_type(), values)?;
                }
            }
            Node::Join(join) if join.kind == JoinKind::Mark => {
                self.define_column(join.match_column, ColumnType::Boolean, None)?
            }
            Node::Describe(node) => {
                let types = DescribeNode::RESULT_COLUMNS.map(|(_, column_type)| column_type);
                self.column_types.extend(node.result_columns.into_iter().zip(types));
            }
            Node::Unpivot(node) => {
                self.define_column(node.number_column, ColumnType::Decimal, None)?;
                self.define_column(node.value_column, node.values[0].result_type(), None)?
            }
            Node::Window(window) => self.resolve_window(window)?,
            Node::UnplannedJoin(join) => self.column_types.extend(join.mark_column.map(|id| (id, ColumnType::Boolean))),
            Node::Union { columns } | Node::Values { columns, .. } => {
                columns.iter_mut().try_for_each(|column| self.define_merged_column(column))?
            }
            Node::Expand(node) => {
                node.keys.iter().try_for_each(|(id, key)| self.define_column(*id, key.result_type(), Some(key)))?;
                self.column_types.insert(node.set_column, ColumnType::Decimal);
            }
            Node::SharedScan(scan) => {
                for ColumnCopy { source, target } in &scan.columns {
                    let column_type = self.column_types.get(source).copied().unwrap_or_default();
                    self.define_column(*target, column_type, Some(&Expr::bound_column(*source, String::new())))?;
                }
            }
            Node::Sort { order, is_narrow, .. } => {
                *is_narrow = order.keys.iter().map(|key| self.inspect_sort_key(key)).collect::<Result<_>>()?;
            }
            _ => {}
        }
        Ok(())
    }

    fn resolve_window(&mut self, window: &mut WindowNode) -> Result<()> {
        for key in &window.partition_by {
            window.is_narrow.push(self.has_small_integers(key, Collation::Mixed)?);
        }
        for key in &window.order.keys {
            window.is_narrow.push(key.collation != Collation::Time && self.inspect_sort_key(key)?);
        }
        window.calls.iter().try_for_each(|call| {
            self.define_column(call.id, call.function.result_type(), call.function.get_selected_values())
        })
    }

    fn add_scan_sample(&mut self, scan: &mut ScanNode) -> Result<()> {
        let rows =
            scan.input.scan(scan.columns.iter().map(|column| column.source.clone()).collect()).sample_rows(self.job)?;
        scan.sample_row_count = rows.row_count();
        let (base, sample) = (self.sample.text.len(), &mut self.sample);
        sample.text.append(&rows.text);
        sample.locations.resize(sample.row_count().max(rows.row_count()), 0);
        for (column, cells) in scan.columns.iter().zip(&rows.columns) {
            let relocate = |&cell: &Cell| if cell.is_span() { cell.with_start(base + cell.start()) } else { cell };
            // The cell of an interval is text, so its type cannot be inferred.
            if let Some(declared_type) = scan.input.schema().get_declared_type(&column.source)
                && (declared_type == ColumnType::INTERVAL || cells.iter().all(|cell| cell.is_null()))
            {
                self.column_types.insert(column.id, declared_type);
            }
            sample.ensure_width(column.id + 1);
            sample.columns[column.id] = cells.iter().map(relocate).collect();
        }
        Ok(())
    }

    /// Records the type of column `id`, and its sample if the column holds values of the expression `values`.
    fn define_column(&mut self, id: ColumnId, column_type: ColumnType, values: Option<&Expr>) -> Result<()> {
        self.column_types.insert(id, column_type);
        if let Some(values) = values {
            let cells = self.get_sample().evaluate(values)?;
            self.sample.ensure_width(id + 1);
            self.sample.columns[id] = cells;
        }
        Ok(())
    }

    /// Gives `column` the common type of its values, and a sample that takes from each of them in turn. Untyped text
    /// beside a typed value is converted, so that equal values are one key.
    fn define_merged_column(&mut self, column: &mut MergedColumn) -> Result<()> {
        const MAX_SAMPLED_VALUES: usize = 50;
        let unify = |left: ColumnType, right: ColumnType| match left.unify(right) {
            Some(common_type) => common_type,
            None if left.value_class() != right.value_class() => ColumnType::STRING,
            None if right.has_value_keys() => right,
            None => left,
        };
        let common_type = column.values.iter().map(Expr::result_type).fold(ColumnType::Unknown, unify);
        self.column_types.insert(column.id, common_type);
        for value in column.values.iter_mut().filter(|_| common_type.has_value_keys()) {
            if matches!(value.result_type(), ColumnType::Text(_)) {
                let conversion = if common_type == ColumnType::Time { Function::Time } else { Function::Num };
                *value = Expr::call(conversion, [value.clone()]);
            }
        }
        let values = &column.values[..column.values.len().min(MAX_SAMPLED_VALUES)];
        self.sample.locations.resize(self.sample.row_count().max(values.len()), 0);
        let samples = values.iter().map(|value| self.get_sample().evaluate(value)).collect::<Result<Vec<_>>>()?;
        let select_cell = |row: usize| {
            let cells = (0..samples.len()).map(|offset| samples[(row + offset) % samples.len()][row]);
            cells.into_iter().find(|cell| !cell.is_null()).unwrap_or(Cell::NULL)
        };
        self.sample.ensure_width(column.id + 1);
        self.sample.columns[column.id] = (0..self.sample.row_count()).map(select_cell).collect();
        Ok(())
    }

    /// Warns if sampled values of `key` resemble numbers but sort as text. Returns true if most are small integers.
    fn inspect_sort_key(&mut self, key: &SortKey) -> Result<bool> {
        if let Some(description) = self.get_sample().find_numeric_text(&key.expr)? {
            warn_once("numeric text", &format!("sorted as text: {description}"));
        }
        self.has_small_integers(&key.expr, key.collation)
    }

    /// Returns true if most sampled values of `expr` are small integers.
    fn has_small_integers(&mut self, expr: &Expr, collation: Collation) -> Result<bool> {
        let (cells, mut keys) = (self.get_sample().evaluate(expr)?, EncodedKeys::default());
        let encoder = SortKeyEncoder::new(expr, collation, self.job.parse_options())?;
        encoder.encode_cells(&mut self.sample, &cells, &mut keys);
        self.sample.rejected.clear();
        keys.heads.retain(|&head| head != key::NULL);
        Ok(2 * keys.heads.iter().filter(|&&head| key::abbreviate_head(head).is_multiple_of(2)).count()
            > keys.heads.len())
    }
}
