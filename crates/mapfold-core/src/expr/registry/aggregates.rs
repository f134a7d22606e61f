//! The aggregates. Those that the operators do not implement are expressions over those that they do.

use super::arguments::{Arguments, store_float};
use super::definition::Implementation::{Aggregate, AggregateMacro, Macro, Scalar};
use super::definition::ResultType::{Derived, Numeric};
use super::definition::{DOUBLE, Definition, NESTED, define, define_internal};
use super::json_values::write_json_cell;
use crate::block::{Cell, CellSummary, Kind};
use crate::expr::{AggregateFunction as F, Expr, are_all, inline_numbers};
use crate::types::number::compute_sqrt_ratio;
use crate::types::{ColumnType, Number};

const MEDIAN: F = F::Quantile(Number::Small(5, 1));

/// The examples are over three rows of `k`, `x` and `y`: (a, 1, 2), (b, 2, 6) and (b, 6, 4).
#[rustfmt::skip]
pub const FUNCTIONS: &[Definition] = &[
    define("count([?x])", Aggregate(F::Count), "The number of rows, or of non-null values.", "count(distinct k) → 2"),
    define("count_if|countif(?condition)", AggregateMacro("count(case when $1 then true end)"),
        "The number of rows in which the condition is true.", "count_if(x > 1) → 2"),
    define("approx_count_distinct(?x)", AggregateMacro("count(distinct $1)"),
        "`count(distinct x)`, which is exact.", "approx_count_distinct(k) → 2"),
    define("sum(#x)", Aggregate(F::Sum), "The exact sum.", "sum(x) → 9"),
    define("avg|mean(#x)", Aggregate(F::Avg), "The mean.", "avg(x) → 3"),
    define("min(?x)", Aggregate(F::Min), "The least value.", "min(k) → a"),
    define("max(?x)", Aggregate(F::Max), "The greatest value.", "max(x) → 6"),
    define("arg_min|argmin|min_by(?x, ?key)", AggregateMacro("first(if($2 is null, null, $1) order by $2)"),
        "`x` in the first row with the least key. Rows in which either is null are skipped.", "arg_min(k, y) → a"),
    define("arg_max|argmax|max_by(?x, ?key)", AggregateMacro("first(if($2 is null, null, $1) order by $2 desc)"),
        "`x` in the first row with the greatest key.", "arg_max(x, y) → 2"),
    define("first|any_value|arbitrary(?x)", Aggregate(F::First), "The first non-null value.", "first(x order by y desc) → 2"),
    define("last(?x)", Aggregate(F::Last), "The last non-null value.", "last(x) → 6"),
    define("median(#x)", Aggregate(MEDIAN), "The quantile at 0.5.", "median(x) → 2"),
    define("quantile|quantile_cont|percentile|percentile_cont(#x, =fraction)", Aggregate(MEDIAN),
        "The exact quantile, interpolated between the two nearest values. A list of fractions gives a list.", "quantile(x, 0.75) → 4"),
    define("quantile_disc|percentile_disc|approx_quantile(#x, =fraction)", Aggregate(F::DiscreteQuantile(Number::Small(5, 1))),
        "The least number at or below which that fraction of the numbers lie.", "quantile_disc(x, 0.75) → 6"),
    define("percentile_approx|approx_percentile(#x, =fraction, [=accuracy])", AggregateMacro("quantile_disc($1, $2)"),
        "The same. It is exact, whatever the accuracy.", "percentile_approx(x, 0.5) → 2"),
    define("mode(?x)", Aggregate(F::Mode), "The most frequent value, or the least of several.", "mode(k) → b"),
    define("variance|var_samp(#x)", Aggregate(F::Variance), "The sample variance.", "variance(x) → 7"),
    define("var_pop|variance_pop(#x)", Aggregate(F::VariancePop), "The population variance.", "round(var_pop(x), 2) → 4.67"),
    define("stddev|stddev_samp|std(#x)", Aggregate(F::Stddev), "The sample standard deviation.", "stddev(y) → 2"),
    define("stddev_pop(#x)", Aggregate(F::StddevPop), "The population standard deviation.", "round(stddev_pop(y), 2) → 1.63"),
    define("covar_samp(#y, #x)", AggregateMacro("_comoment($1, $2, $2, $1) / (_count_pairs($1, $2) * (_count_pairs($1, $2) - 1))"),
        "The sample covariance, over the rows in which neither is null.", "covar_samp(y, x) → 1"),
    define("covar_pop(#y, #x)", AggregateMacro("_comoment($1, $2, $2, $1) / (_count_pairs($1, $2) * _count_pairs($1, $2))"),
        "The population covariance.", "round(covar_pop(y, x), 2) → 0.67"),
    define("corr(#y, #x)", AggregateMacro("_correlate(_comoment($1, $2, $2, $1), _comoment($1, $2, $1, $2) * _comoment($2, $1, $2, $1))"),
        "Pearson's correlation, or null if either is constant.", "round(corr(y, x), 2) → 0.19"),
    define("regr_slope(#y, #x)", AggregateMacro("_comoment($1, $2, $2, $1) / _comoment($2, $1, $2, $1)"),
        "The slope of the least-squares line.", "regr_slope(x, y) → 0.25"),
    define("regr_intercept(#y, #x)", AggregateMacro("avg(_paired($1, $2)) - regr_slope($1, $2) * avg(_paired($2, $1))"),
        "Its value at `x` = 0.", "regr_intercept(x, y) → 2"),
    define("bool_and|every(?condition)", AggregateMacro("min(cast(not not $1 as integer)) = 1"),
        "Whether every non-null value is true.", "bool_and(x > 1) → false"),
    define("bool_or(?condition)", AggregateMacro("max(cast(not not $1 as integer)) = 1"),
        "Whether any value is true.", "bool_or(x > 1) → true"),
    define("list(?x)", Aggregate(F::List), "The non-null values as text, joined by commas.", "list(k) → a,b,b"),
    define("string_agg|group_concat|listagg(?x)", Aggregate(F::List), "The same.", "string_agg(distinct k) → a,b"),
    define("string_agg|group_concat|listagg(?x, =delimiter)", AggregateMacro("array_to_string(_bracket(list(_element($1))), $2)"),
        "The non-null values, joined by `delimiter`.", "string_agg(x, '+' order by y desc) → 2+6+1"),
    define("collect_list(?x)", AggregateMacro("coalesce(_bracket(list(_element($1))), list_value())"),
        "A list of the non-null values, in input order.", r#"collect_list(k) → ["a","b","b"]"#),
    define("collect_set(?x)", AggregateMacro("collect_list(distinct $1)"),
        "A list of the distinct non-null values, in order of first occurrence.", r#"collect_set(k) → ["a","b"]"#),
    define("array_agg(?x)", AggregateMacro("_bracket(list(coalesce(to_json($1), 'null')))"),
        "A list of all values, nulls included.", "array_agg(nullif(num(x), 2)) → [1,null,6]"),
    define_internal("_count_pairs(#x, #y)", AggregateMacro("count(_paired($1, $2))")),
    // n times the sum of the products of the deviations of `a` and `b`. Each is followed by its partner. The plain sums
    // come first, so that the product reuses their inputs.
    define_internal("_comoment(#a, #partner, #b, #partner)", AggregateMacro(
        "-(_unrounded_sum(_paired($1, $2)) * _unrounded_sum(_paired($3, $4))) \
         + _count_pairs($1, $2) * _sum_products(_paired($1, $2), _paired($3, $4))")),
    define_internal("_sum_products(#a, #b)", AggregateMacro(
        "_unrounded_sum($1 * $2) + coalesce(_unrounded_sum(_product_error($1, $2)), 0)")),
    define_internal("_unrounded_sum(#x)", Aggregate(F::UnroundedSum)),
    define_internal("_paired(#x, ?partner)", Scalar(Numeric, eval_paired)),
    define_internal("_product_error(#a, #b)", Scalar(DOUBLE, eval_product_error)),
    define_internal("_correlate(#covariance, #product)", Scalar(DOUBLE, eval_correlate)),
    define_internal("_element(?x)", Scalar(Derived(derive_element_type), eval_element)),
    define_internal("_bracket(elements)", Macro("_as_nested('[' || $1 || ']')")),
    define_internal("_as_nested(json)", Scalar(NESTED, |arguments| arguments.map_rows(|row, _| Ok(row.get_cell(0).with_kind(Kind::Json))))),
];

/// Returns the first argument where neither is null, as a float where the second is one.
fn eval_paired(mut arguments: Arguments) -> Vec<Cell> {
    if let [values, partners] = arguments.columns.as_mut_slice()
        && inline_numbers(&arguments.block.text, values, arguments.parse_options)
    {
        let summary = CellSummary::compute(partners);
        if summary.has_only(Kind::Decimal) || summary.has_only(Kind::Text) {
            return std::mem::take(values);
        }
        if are_all(partners, |cell| !cell.is_float()) || are_all(values, |cell| !cell.is_kind(Kind::Decimal)) {
            for (value, partner) in values.iter_mut().zip(&*partners) {
                *value = if partner.is_null() { Cell::NULL } else { *value };
            }
            return std::mem::take(values);
        }
    }
    arguments.map_rows(|row, builder| match row.get_number(0)? {
        number if row.get_cell(1).is_float() => store_float(number.to_f64(), builder),
        number => builder.append_number(&number),
    })
}

/// Returns what rounding removes from the product of two floats, so that sums of products are exact and their
/// differences do not cancel. For decimals the result is null.
fn eval_product_error(arguments: Arguments) -> Vec<Cell> {
    if CellSummary::compute(&arguments.columns[0]).has_only(Kind::Decimal)
        || are_all(&arguments.columns[0], |cell| !cell.is_float())
    {
        return vec![Cell::NULL; arguments.rows.len()];
    }
    arguments.map_rows(|row, builder| match (row.get_number(0)?, row.get_number(1)?) {
        (Number::Float(a), Number::Float(b)) => store_float(a.mul_add(b, -(a * b)), builder),
        _ => Ok(Cell::NULL),
    })
}

/// Divides the first argument by the square root of the second, rounding once.
fn eval_correlate(arguments: Arguments) -> Vec<Cell> {
    arguments.map_rows(|row, builder| match (row.get_number(0)?, row.get_number(1)?) {
        (_, product) if product.is_zero() => Ok(Cell::NULL),
        (Number::Float(_), _) | (_, Number::Float(_)) => store_float(f64::NAN, builder),
        (covariance, product) => {
            let magnitude = compute_sqrt_ratio(&covariance.multiply(&covariance), &product);
            store_float(if covariance.compare(&Number::Small(0, 0)).is_lt() { -magnitude } else { magnitude }, builder)
        }
    })
}

/// Numbers retain their type, so that `distinct` compares them by value.
fn derive_element_type(arguments: &[Expr]) -> Option<ColumnType> {
    let is_number = |column_type: &ColumnType| matches!(column_type, ColumnType::Decimal | ColumnType::Double);
    Some(arguments[0].result_type()).filter(is_number).or(Some(ColumnType::STRING))
}

/// Returns a cell whose text is the argument as JSON.
fn eval_element(arguments: Arguments) -> Vec<Cell> {
    arguments.map_rows(|row, builder| match row.get_cell(0) {
        cell if cell.is_kind(Kind::Decimal) || cell.is_kind(Kind::Double) => Ok(cell),
        cell => builder.append_with(Kind::Text, |out| write_json_cell(cell, row.text, row.parse_options, out)),
    })
}
