//! Aggregate functions, computed from accumulators. Functions may share an accumulator, as `avg(x)` and `stddev(x)` do.
//!
//! A map task accumulates rows into a few 64-bit words per group. On a flush, each group becomes one record with its
//! key cells, those words, and its `min`/`max`/`first`/`last` values. State that grows with the group (quantile inputs,
//! distinct values, lists) follows in separate records keyed by accumulator, which the reducer
//! [streams](finalize::FinalAggregator::fill_block).

mod batch;
mod distinct;
mod distinct_words;
mod doubles;
mod exact;
mod extremes;
mod finalize;
pub(super) mod float_sum;
pub(super) mod inputs;
mod list;
mod list_items;
mod mode;
pub(super) mod moments;
mod partial;
pub(super) mod quantile;
mod quantile_filter;
mod state;
mod sums;
mod terms;
mod value_counts;
mod word_set;

use super::grouping::{CombinerInputs, GroupMap};
use super::order::SortOrder;
use crate::Result;
use crate::buffer::Buffer;
use crate::executor::Job;
use crate::expr::sort_key::Collation;
use crate::expr::{Aggregate, AggregateFunction, Expr, Function, PhysicalExpr};
use crate::plan::{RowOrder, SortKey};
use crate::types::{ColumnType, ParseOptions};
use sums::{SumIndexes, SumKind};

/// The share of each accumulator in [`CombinerInputs::row_size`].
const ACCUMULATOR_ROW_SIZE: usize = 80;

/// The state that an accumulator maintains for its argument. Null values are always ignored.
#[derive(Clone, Debug, PartialEq)]
enum AccumulatorKind {
    Count,
    Numeric(RequiredStatistics),
    /// The distinct values. They must be numbers if any statistic other than the count is required.
    Distinct(RequiredStatistics),
    /// The first value in the given order.
    FirstInOrder(RowOrder),
    List {
        ordering: RowOrder,
        is_distinct: bool,
    },
}

/// The statistics that a numeric or distinct accumulator must maintain.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct RequiredStatistics {
    count: bool,
    sum: bool,
    sum_of_squares: bool,
    values: bool,
}

/// Assigns aggregates to accumulators.
#[derive(Default)]
struct Aggregates {
    /// The bound argument and the kind of each accumulator.
    accumulators: Vec<(Option<Expr>, AccumulatorKind)>,
    /// Each aggregate function, with the index of its accumulator.
    functions: Vec<(AggregateFunction, usize)>,
}

impl Aggregates {
    /// Adds `aggregate`, reusing a compatible accumulator if there is one.
    fn add_aggregate(&mut self, aggregate: &Aggregate) {
        use AggregateFunction as F;
        let (function, argument) = (&aggregate.function, aggregate.argument.clone());
        let reverse_position = *function == F::Last;
        let create_order = |keys| RowOrder { keys, nulls_last: true, reverse_position };
        let explicit_order = create_order(Vec::from_iter(aggregate.order_by.iter().map(|item| SortKey {
            expr: item.expr.clone(),
            collation: Collation::Mixed,
            descending: item.descending != reverse_position,
            nulls_first: None,
        })));
        let required = RequiredStatistics {
            count: !matches!(function, F::Sum | F::UnroundedSum),
            sum: !matches!(function, F::Count | F::Quantile(_) | F::DiscreteQuantile(_)),
            sum_of_squares: matches!(function, F::Stddev | F::StddevPop | F::Variance | F::VariancePop),
            values: matches!(function, F::Quantile(_) | F::DiscreteQuantile(_)),
        };
        let kind = match function {
            F::Min | F::Max => {
                let (collation, descending) = (Collation::SingleType, *function == F::Max);
                let keys = argument.iter().map(|value| SortKey {
                    expr: value.clone(),
                    collation,
                    descending,
                    nulls_first: None,
                });
                AccumulatorKind::FirstInOrder(create_order(keys.collect()))
            }
            F::First | F::Last => AccumulatorKind::FirstInOrder(explicit_order),
            F::List => AccumulatorKind::List { ordering: explicit_order, is_distinct: aggregate.distinct },
            F::Mode => {
                let exprs = argument.iter().flat_map(mode::create_sort_exprs);
                let keys = exprs.map(|expr| SortKey {
                    expr,
                    collation: Collation::Mixed,
                    descending: false,
                    nulls_first: None,
                });
                AccumulatorKind::List { ordering: create_order(keys.collect()), is_distinct: true }
            }
            _ if aggregate.distinct => AccumulatorKind::Distinct(required),
            F::Count => AccumulatorKind::Count,
            _ => AccumulatorKind::Numeric(required),
        };
        let is_numeric = |(expr, kind): &(Option<Expr>, AccumulatorKind)| {
            *expr == argument && matches!(kind, AccumulatorKind::Numeric(_))
        };
        let is_count_of_numbers = kind == AccumulatorKind::Count && self.accumulators.iter().any(is_numeric);
        let kind = if is_count_of_numbers { AccumulatorKind::Numeric(required) } else { kind };
        let can_share = |(existing_expr, existing_kind): &(Option<Expr>, AccumulatorKind)| {
            *existing_expr == argument
                && !matches!(function, F::List | F::Mode)
                && (*existing_kind == kind
                    || matches!(
                        (existing_kind, &kind),
                        (AccumulatorKind::Numeric(_), AccumulatorKind::Numeric(_))
                            | (AccumulatorKind::Distinct(_), AccumulatorKind::Distinct(_))
                    ))
        };
        let accumulator_index = self.accumulators.iter().position(can_share).unwrap_or_else(|| {
            self.accumulators.push((argument.clone(), kind.clone()));
            self.accumulators.len() - 1
        });
        if let AccumulatorKind::Numeric(merged) | AccumulatorKind::Distinct(merged) =
            &mut self.accumulators[accumulator_index].1
        {
            (merged.count, merged.sum) = (merged.count || required.count, merged.sum || required.sum);
            (merged.sum_of_squares, merged.values) =
                (merged.sum_of_squares || required.sum_of_squares, merged.values || required.values);
        }
        self.functions.push((function.clone(), accumulator_index));
    }
}

/// The compiled description of one accumulator.
struct AccumulatorSpec {
    argument: Option<PhysicalExpr>,
    argument_type: ColumnType,
    label: String,
    kind: AccumulatorKind,
    order: Option<SortOrder>,
    sum_indexes: SumIndexes,
    /// The index of its first float sum among those of all accumulators.
    first_float_sum: usize,
    exponent_window: terms::SharedWindow,
    /// True if later arguments read its values, as the column at the block's width plus the accumulator's index.
    is_shared: bool,
    /// Present for a `min` or `max` of numbers or typed times.
    extreme: Option<extremes::ExtremeSpec>,
    /// True if its list items are counted for a `mode` instead of being joined.
    is_mode: bool,
    /// The fractions of the quantiles that are computed from it, in ascending order.
    fractions: Vec<f64>,
}

/// The compiled aggregates of a verb.
pub struct CompiledAggregates {
    accumulators: Vec<AccumulatorSpec>,
    functions: Vec<(AggregateFunction, usize)>,
    /// For each packed sum of a group: its accumulator index, and what it adds up.
    packed_sums: Vec<(usize, SumKind)>,
    float_sum_count: usize,
    inputs: CombinerInputs,
    parse_options: ParseOptions,
}

impl CompiledAggregates {
    /// Compiles `calls` for blocks of `width` columns.
    pub fn new<'a>(
        job: &Job,
        width: usize,
        calls: impl Iterator<Item = &'a Aggregate> + Clone,
    ) -> Result<CompiledAggregates> {
        let mut aggregates = Aggregates::default();
        let mut inputs = CombinerInputs::default();
        for call in calls.clone() {
            aggregates.add_aggregate(call);
            inputs.add_exprs(call.argument.iter().chain(call.order_by.iter().map(|item| &item.expr)));
        }
        let (packed_sums, sum_indexes) = sums::plan_sums(&aggregates.accumulators);
        let (mut accumulators, mut float_sum_count) = (Vec::<AccumulatorSpec>::new(), 0);
        // The numbers that one accumulator parses or computes are reused by arithmetic in later accumulators.
        let mut shared_exprs: Vec<(usize, Expr)> = Vec::new();
        for ((argument, kind), sum_indexes) in aggregates.accumulators.into_iter().zip(sum_indexes) {
            let order = match &kind {
                AccumulatorKind::FirstInOrder(ordering) | AccumulatorKind::List { ordering, .. } => {
                    Some(SortOrder::new(ordering, job.parse_options())?)
                }
                _ => None,
            };
            let label = argument.as_ref().map(Expr::format_label).unwrap_or_default();
            let argument_type = argument.as_ref().map(Expr::result_type).unwrap_or_default();
            let mut physical_expr = None;
            if let Some(argument) = argument {
                let is_arithmetic = |subexpr: &Expr| {
                    matches!(
                        subexpr,
                        Expr::BoundColumn(_)
                            | Expr::Literal(_)
                            | Expr::Call(Function::Add | Function::Subtract | Function::Multiply, _)
                    ) || matches!(subexpr, Expr::Call(function, _) if matches!(function.name(), "paired" | "product_error"))
                };
                let is_shareable =
                    matches!(kind, AccumulatorKind::Numeric(_)) && argument.iter_subexprs().all(is_arithmetic);
                let reuse_shared_value = &mut |subexpr: &Expr| {
                    let shared = shared_exprs.iter().find(|(_, shared)| is_shareable && shared == subexpr);
                    Ok(shared.map(|&(index, _)| {
                        accumulators[index].is_shared = true;
                        Expr::bound_column(width + index, subexpr.format_label())
                    }))
                };
                physical_expr = Some(PhysicalExpr::new(&argument.rewrite(reuse_shared_value)?, job.parse_options())?);
                if is_shareable && !matches!(argument, Expr::Literal(_)) {
                    shared_exprs.push((accumulators.len(), argument));
                }
            }
            accumulators.push(AccumulatorSpec {
                argument: physical_expr,
                argument_type,
                label,
                kind,
                order,
                sum_indexes,
                first_float_sum: float_sum_count,
                exponent_window: terms::SharedWindow::default(),
                is_shared: false,
                extreme: None,
                is_mode: false,
                fractions: Vec::new(),
            });
            float_sum_count += accumulators.last().map_or(0, AccumulatorSpec::count_float_sums);
        }
        calls.zip(&aggregates.functions).for_each(|(call, (_, index))| accumulators[*index].adapt_to_aggregate(call));
        inputs.has_positions = accumulators.iter().any(|accumulator| accumulator.order.is_some());
        inputs.row_size = ACCUMULATOR_ROW_SIZE * accumulators.len();
        Ok(CompiledAggregates {
            inputs,
            accumulators,
            functions: aggregates.functions,
            packed_sums,
            float_sum_count,
            parse_options: job.parse_options().clone(),
        })
    }
}

/// The content type of an accumulator's shuffle record. It follows the accumulator index in the record's key.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
enum RecordKind {
    /// The overflow of a packed sum.
    Sum,
    /// The overflow of a packed sum of squares.
    SumOfSquares,
    /// The overflow of a packed sum of floats.
    FloatSum,
    /// The overflow of a packed sum of squares of floats.
    FloatSumOfSquares,
    /// A batch of quantile inputs, as order-preserving float bits.
    Floats,
    /// A quantile input that a float cannot represent exactly, keyed by its value.
    Precise,
    /// A batch of distinct values of one word each.
    NarrowWords,
    /// A batch of distinct values of two words each.
    WideWords,
    /// A batch of packed distinct values, one list item, or the count of a value.
    Value,
}

/// Appends the key of an accumulator's record: the group key, the accumulator index and `record_kind`. Returns the
/// length of the group key.
#[inline(always)]
fn push_accumulator_key(
    groups: &GroupMap,
    group: usize,
    accumulator_index: usize,
    record_kind: RecordKind,
    out: &mut Buffer,
) -> usize {
    let group_len = groups.push_key(group, out);
    out.append(&[(accumulator_index >> 8) as u8, accumulator_index as u8, record_kind as u8]);
    group_len
}
