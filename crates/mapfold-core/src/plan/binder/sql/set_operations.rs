//! Binds `values` and the set operations. `intersect` and `except` aggregate a union whose rows are tagged with their side.

use super::names::{Namespace, are_names_equal};
use super::operands::{Clause, QueryBlock};
use super::{BoundTable, SqlBinder, format_column_label};
use crate::Result;
use crate::expr::{Aggregate, AggregateFunction, Expr, Function, Literal};
use crate::format::Field;
use crate::plan::bound::{BoundPlan, ColumnId, MergedColumn, Node};
use crate::plan::query::{SetOperation, SetOperator, TextPosition};
use crate::plan::window::{Frame, WindowFunction};
use crate::plan::{RowOrder, WindowExpr, add_window_nodes};

/// An input of a set operation.
struct SetInput {
    plan: BoundPlan,
    columns: Vec<(Field, Expr)>,
}

impl SqlBinder<'_, '_> {
    pub(super) fn bind_values(&mut self, rows: &[Vec<Expr>], position: TextPosition) -> Result<BoundTable> {
        let mut block = QueryBlock::new(self.bind_from(None, &[])?, position);
        let (mut columns, mut names) = (Vec::new(), Vec::new());
        for index in 0..rows[0].len() {
            let values = rows.iter().map(|row| self.bind_expr(&mut block, &row[index], Clause::From));
            let (values, id, name) = (values.collect::<Result<_>>()?, self.allocate_column(), format!("col{index}"));
            columns.push(MergedColumn { id, values });
            names.push((Field::new(&name), Expr::bound_column(id, format_column_label(&name))));
        }
        if let Some(operand) = block.pending.first() {
            return self
                .fail(operand.position, "a subquery in `values` is not supported; write `select … union all …`");
        }
        let plan = BoundPlan::new(Node::Values { row_count: rows.len(), columns }, []);
        Ok(BoundTable { plan, names: Namespace::from_columns(names) })
    }

    pub(super) fn bind_set_operation(&mut self, operation: &SetOperation) -> Result<BoundTable> {
        let mut inputs: Vec<SetInput> = Vec::new();
        for query in &operation.inputs {
            let BoundTable { plan, names } = self.bind_query(query, &[])?;
            let columns = self.bind_all_columns(&names);
            if let Some(first) =
                inputs.first().filter(|first| first.columns.len() != columns.len() && !operation.is_by_name)
            {
                let message =
                    format!("this query has {} columns, but the first has {}", columns.len(), first.columns.len());
                return self.fail(query.get_position(), message);
            }
            inputs.push(SetInput { plan, columns });
        }
        if operation.is_by_name {
            self.align_by_name(&mut inputs);
        }
        if operation.operator != SetOperator::Union {
            for (index, input) in inputs.iter_mut().enumerate() {
                let side = self.add_constant(&mut input.plan, Expr::from_count(index));
                input.columns.push((Field::new("side"), side));
            }
        }
        let (mut plan, mut fields, mut columns) = self.create_union(inputs);
        if operation.operator != SetOperator::Union {
            fields.pop();
            columns = self.compare_sides(&mut plan, columns, operation)?;
        } else if !operation.keeps_duplicates {
            columns = self.add_distinct_keys(&mut plan, &columns, Vec::new());
        }
        Ok(BoundTable { plan, names: Namespace::from_columns(fields.into_iter().zip(columns)) })
    }

    fn add_constant(&mut self, plan: &mut BoundPlan, value: Expr) -> Expr {
        let (mut computed, label) = (Vec::new(), value.format_label());
        let column = self.define_column(&mut computed, value, label);
        plan.add_projection(computed);
        column
    }

    /// Gives all `inputs` the same names in the same order, with null for those that one lacks.
    fn align_by_name(&mut self, inputs: &mut [SetInput]) {
        let mut fields: Vec<Field> = Vec::new();
        for (field, _) in inputs.iter().flat_map(|input| &input.columns) {
            if !fields.iter().any(|other| are_names_equal(&other.name, &field.name)) {
                fields.push(field.clone());
            }
        }
        for SetInput { plan, columns } in inputs {
            let null = self.add_constant(plan, Expr::Literal(Literal::Null));
            let find_column = |field: &Field| {
                let column = columns.iter().find(|(other, _)| are_names_equal(&other.name, &field.name));
                column.cloned().unwrap_or_else(|| (field.clone(), null.clone()))
            };
            *columns = fields.iter().map(find_column).collect();
        }
    }

    /// Returns the concatenation of `inputs`, with its fields and columns.
    fn create_union(&mut self, inputs: Vec<SetInput>) -> (BoundPlan, Vec<Field>, Vec<Expr>) {
        let (mut merged, mut fields, mut columns) = (Vec::new(), Vec::new(), Vec::new());
        for (index, (field, _)) in inputs[0].columns.iter().enumerate() {
            let (id, sources) = (self.allocate_column(), inputs.iter().map(|input| &input.columns[index]));
            let has_one_type = sources.clone().all(|(other, _)| other.storage_type == field.storage_type);
            fields.push(if has_one_type { field.clone() } else { Field::new(&field.name) });
            merged.push(MergedColumn { id, values: sources.map(|(_, column)| column.clone()).collect() });
            columns.push(Expr::bound_column(id, format_column_label(&field.name)));
        }
        let plans: Vec<_> = inputs.into_iter().map(|input| input.plan).collect();
        (BoundPlan::new(Node::Union { columns: merged }, plans), fields, columns)
    }

    /// Aggregates `plan` by `keys`, and returns their columns in the result.
    pub(super) fn add_distinct_keys(
        &mut self,
        plan: &mut BoundPlan,
        keys: &[Expr],
        aggregates: Vec<(ColumnId, Aggregate)>,
    ) -> Vec<Expr> {
        let mut definitions = Vec::new();
        let columns =
            keys.iter().map(|key| self.define_column(&mut definitions, key.clone(), key.format_label())).collect();
        plan.add_aggregation(definitions, aggregates);
        columns
    }

    /// Computes `intersect` or `except` from a union whose last column is 0 on the left side and 1 on the right.
    fn compare_sides(
        &mut self,
        plan: &mut BoundPlan,
        mut columns: Vec<Expr>,
        operation: &SetOperation,
    ) -> Result<Vec<Expr>> {
        let (partition_by, side) = (columns.clone(), columns.pop());
        if operation.keeps_duplicates {
            // The n-th copy of a row on one side pairs with the n-th copy on the other.
            let (function, order, frame) = (WindowFunction::RowNumber, RowOrder::default(), Frame::WHOLE_PARTITION);
            let mut windows = Vec::new();
            columns.push(self.define_column(
                &mut windows,
                WindowExpr { function, partition_by, order, frame },
                "the copy".into(),
            ));
            add_window_nodes(plan, windows, self.allocate_column())?;
        }
        let mut aggregates = Vec::new();
        let mut add_aggregate = |function, argument, label: &str| {
            self.define_column(&mut aggregates, Aggregate::new(function, argument), label.into())
        };
        let right_count = add_aggregate(AggregateFunction::Sum, side, "the right rows");
        let compare_count = |comparison, other| Expr::Call(comparison, vec![right_count.clone(), other]);
        let conjuncts = match operation.operator {
            SetOperator::Intersect => vec![
                compare_count(Function::Greater, Expr::from_count(0)),
                compare_count(Function::Less, add_aggregate(AggregateFunction::Count, None, "all rows")),
            ],
            _ => vec![compare_count(Function::Equal, Expr::from_count(0))],
        };
        let results = self.add_distinct_keys(plan, &columns, aggregates);
        plan.add_unplanned_filter(conjuncts);
        Ok(results)
    }
}
