//! Derives the Arrow types of output columns that do not depend on the values. If all columns have one, typed output
//! is written without a temporary file.

use arrow_schema::{DataType, TimeUnit};

use super::relation::Relation;
use super::scope::ColumnSource;
use super::text_lineage::TextLineage;
use crate::Result;
use crate::executor::Job;
use crate::expr::{Aggregate, AggregateFunction, Expr, Function, Literal};
use crate::format::{Field, TextInference};
use crate::io::input::ScanColumn;
use crate::plan::bound::{BoundPlan, ColumnId, Node};
use crate::types::ColumnType;

/// What all non-null values of a column are known to be.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ValueKind {
    /// Text to which `--infer-types` applies.
    UntypedText,
    String,
    Boolean,
}

impl Relation {
    /// Returns true if every value fits the storage type of its column.
    pub(super) fn has_exact_types(&self, job: &Job) -> Result<bool> {
        for node in self.builder.plan.iter_nodes() {
            match node {
                Node::Scan(scan) if !scan.input.has_exact_types(job)? => return Ok(false),
                // An unmatched right row puts its key, of any type, in the left key column.
                Node::Join(join) if join.kind.keeps_unmatched_right() => return Ok(false),
                _ => {}
            }
        }
        Ok(true)
    }

    /// Returns how `--infer-types` treats the text of each of the columns `ids`.
    pub fn derive_text_inferences<const N: usize>(&self, ids: [ColumnId; N]) -> [TextInference; N] {
        let lineage = TextLineage::trace(&self.builder.plan);
        ids.map(|id| lineage.get_column_origin(id).inference)
    }

    /// Returns the visible fields, with a storage type wherever the plan determines it. Untyped text is declared as a
    /// string if `declares_text` is true.
    pub(super) fn derive_output_fields(&self, declares_text: bool) -> Vec<Field> {
        let plan = &self.builder.plan;
        let lineage = TextLineage::trace(plan);
        let derive_field = |(field, source): (&Field, &ColumnSource)| {
            let declare = |datatype| Field {
                storage_type: Some(datatype),
                text_inference: TextInference::Disabled,
                ..field.clone()
            };
            if let Some(datatype) = &field.storage_type {
                return declare(datatype.clone());
            }
            let kind = match source {
                ColumnSource::Table { table_id, .. } => {
                    plan.get_scan(*table_id).input.has_only_text().then_some(ValueKind::UntypedText)
                }
                ColumnSource::Bound(expr) => derive_expr_kind(plan, expr),
            };
            let origin = lineage.get_source_origin(source);
            match kind {
                _ if origin.is_interval => declare(DataType::Duration(TimeUnit::Microsecond)),
                Some(ValueKind::String) => declare(DataType::Utf8),
                Some(ValueKind::Boolean) => declare(DataType::Boolean),
                Some(ValueKind::UntypedText) | None => Field {
                    storage_type: (declares_text && kind.is_some()).then_some(DataType::Utf8),
                    text_inference: origin.inference,
                    ..field.clone()
                },
            }
        };
        self.scope.visible_fields().iter().zip(&self.scope.sources).map(derive_field).collect()
    }
}

/// Returns the stored type of `aggregate` where that does not depend on the values. `argument` is the field that it reads.
pub(super) fn derive_aggregate_storage_type(aggregate: &Aggregate, argument: Option<Field>) -> Option<DataType> {
    use AggregateFunction as F;
    match aggregate.function {
        F::Count => Some(DataType::Int64),
        F::Avg | F::Quantile(_) | F::Stddev | F::StddevPop | F::Variance | F::VariancePop => Some(DataType::Float64),
        F::Min | F::Max | F::First | F::Last => argument?.storage_type,
        F::Sum | F::UnroundedSum | F::DiscreteQuantile(_) | F::Mode | F::List => None,
    }
}

fn derive_expr_kind(plan: &BoundPlan, expr: &Expr) -> Option<ValueKind> {
    let derive_common_kind = |branches: Vec<&Expr>| {
        let non_null_branches = branches.into_iter().filter(|branch| !matches!(branch, Expr::Literal(Literal::Null)));
        non_null_branches.map(|branch| derive_expr_kind(plan, branch)).reduce(|left, right| match (left?, right?) {
            (left, right) if left == right => Some(left),
            (ValueKind::Boolean, _) | (_, ValueKind::Boolean) => None,
            _ => Some(ValueKind::UntypedText),
        })?
    };
    match expr {
        Expr::BoundColumn(column) => derive_column_kind(plan, column.index),
        Expr::Typed(_, inner) => derive_expr_kind(plan, inner),
        _ if expr.has_dynamic_values() => None,
        Expr::Literal(Literal::Text(_)) | Expr::Call(Function::Text, _) => Some(ValueKind::String),
        Expr::Call(Function::Coalesce, arguments) => derive_common_kind(arguments.iter().collect()),
        Expr::Call(Function::Case, arguments) => {
            derive_common_kind(arguments.chunks(2).filter_map(<[Expr]>::last).collect())
        }
        Expr::Literal(_) | Expr::Call(..) => match expr.result_type() {
            ColumnType::Text(_) => Some(ValueKind::UntypedText),
            ColumnType::Boolean => Some(ValueKind::Boolean),
            _ => None,
        },
        _ => None,
    }
}

fn derive_column_kind(plan: &BoundPlan, id: ColumnId) -> Option<ValueKind> {
    let find_expr = |columns: &[(ColumnId, Expr)]| {
        derive_expr_kind(plan, &columns[columns.binary_search_by_key(&id, |(column_id, _)| *column_id).ok()?].1)
    };
    plan.iter_nodes().find_map(|node| match node {
        Node::Scan(scan) => match scan.columns[scan.columns.binary_search_by_key(&id, |column| column.id).ok()?].source
        {
            ScanColumn::Column(_) if scan.input.has_only_text() => Some(ValueKind::UntypedText),
            ScanColumn::HivePartition(_) => Some(ValueKind::UntypedText),
            ScanColumn::File => Some(ValueKind::String),
            _ => None,
        },
        Node::Project { columns } => find_expr(columns),
        Node::Aggregate(node) => find_expr(&node.keys),
        _ => None,
    })
}
