//! Evaluates the accumulators' arguments for one block, and parses each numeric column once.

use super::extremes::{ExtremeInputs, ExtremeSpec};
use super::terms::{DecimalTerms, DoubleTerms, ExponentWindow};
use super::{AccumulatorKind, AccumulatorSpec, CompiledAggregates, RequiredStatistics, quantile};
use crate::block::{Block, Cell, CellSummary, Kind};
use crate::expr::{
    Aggregate, AggregateFunction, PhysicalExpr, are_all, describe_non_number, inline_numbers, parse_number,
};
use crate::operators::order::SortKeys;
use crate::types::key::ValueClass;
use crate::types::{ColumnType, Number, ParseOptions};

/// The accumulator inputs evaluated for one block.
#[derive(Default)]
pub struct AggregateInputs {
    pub(super) arguments: Vec<ArgumentValues>,
    /// One for each packed sum.
    pub(super) terms: Vec<DecimalTerms>,
}

/// The values of one accumulator's argument. For a numeric accumulator, numbers are inline where they fit.
#[derive(Default)]
pub(super) struct ArgumentCells {
    /// The values, unless `column_index` is set.
    evaluated: Vec<Cell>,
    /// The column of the block that holds the values, if they need neither evaluation nor conversion.
    column_index: Option<usize>,
    pub summary: CellSummary,
}

/// The input of one accumulator.
#[derive(Default)]
pub(super) struct ArgumentValues {
    pub cells: ArgumentCells,
    /// Set if the accumulator sums doubles, and one window holds all the values.
    pub exponent_window: Option<ExponentWindow>,
    /// The terms of the values if `exponent_window` is set.
    pub double_terms: DoubleTerms,
    /// True if the accumulator is numeric and some value is a float.
    pub has_floats: bool,
    /// For a quantile, the ordered float bits of the values if all are doubles or all are short decimals. Otherwise empty.
    pub quantile_inputs: Vec<u64>,
    /// The sort keys of an ordered accumulator, unless `ranked_index` is set.
    pub sort_keys: SortKeys,
    /// For a `min` or `max`, the accumulator whose values and `extremes` it uses, if those cover every value.
    pub ranked_index: Option<usize>,
    pub extremes: ExtremeInputs,
}

impl ArgumentCells {
    /// Returns the values for the `block` that was evaluated.
    pub fn get<'a>(&'a self, block: &'a Block) -> &'a [Cell] {
        self.column_index.map_or(&self.evaluated, |index| &block.columns[index])
    }

    /// Evaluates the argument of `accumulator`. One of the block's first `width` columns is not copied if it has only
    /// inline numbers, unless the accumulator `is_shared`.
    fn evaluate(
        &mut self,
        accumulator: &AccumulatorSpec,
        block: &mut Block,
        width: usize,
        parse_options: &ParseOptions,
    ) {
        if let Some(index) = accumulator.as_column_index().filter(|&index| index < width && !accumulator.is_shared)
            && block.columns[index].first().is_some_and(|cell| !cell.is_span())
            && let summary = CellSummary::compute(&block.columns[index])
            && (summary.has_only(Kind::Decimal) || summary.has_only(Kind::Double))
        {
            (self.column_index, self.summary) = (Some(index), summary);
            return;
        }
        if let Some(argument) = &accumulator.argument {
            argument.eval(block, &mut self.evaluated);
        }
        if matches!(accumulator.kind, AccumulatorKind::Numeric(_)) {
            parse_numbers(block, &mut self.evaluated, &accumulator.label, parse_options);
        }
        (self.column_index, self.summary) = (None, CellSummary::compute(&self.evaluated));
    }
}

impl ArgumentValues {
    /// Computes what the `required` statistics of a numeric `accumulator` need.
    fn prepare_numbers(&mut self, accumulator: &AccumulatorSpec, required: RequiredStatistics, block: &Block) {
        let (cells, summary) = (self.cells.get(block), self.cells.summary);
        if required.values {
            quantile::encode_cells(cells, summary, &mut self.quantile_inputs);
        }
        self.has_floats = summary.has_only(Kind::Double)
            || !summary.has_only(Kind::Decimal)
                && !summary.has_only(Kind::Null)
                && !are_all(cells, |cell| !cell.is_float());
        if self.has_floats && accumulator.sum_indexes.sum.is_some() {
            self.exponent_window = accumulator.exponent_window.select_window(cells);
            if let Some(window) = self.exponent_window {
                window.align_doubles(cells, &mut self.double_terms);
            }
        }
    }
}

impl AccumulatorSpec {
    /// Adapts the accumulator to `aggregate`, which is one of those that read it.
    pub(super) fn adapt_to_aggregate(&mut self, aggregate: &Aggregate) {
        use AggregateFunction::{Count, DiscreteQuantile, First, Last, List, Max, Min, Mode, Quantile};
        let function = &aggregate.function;
        self.is_mode = *function == Mode;
        if let Quantile(fraction) | DiscreteQuantile(fraction) = function {
            self.fractions.push(fraction.to_f64());
            self.fractions.sort_by(f64::total_cmp);
        }
        if aggregate.keeps_text {
            return;
        }
        if matches!(function, Min | Max) {
            let class = self.argument_type.value_class();
            self.extreme = class
                .filter(|&class| class == ValueClass::Number || self.argument_type == ColumnType::Time)
                .map(|class| ExtremeSpec { class, is_max: *function == Max });
        }
        if !matches!(function, Count | First | Last | List | Mode) {
            self.argument = self.argument.take().map(PhysicalExpr::into_numeric);
        }
    }

    fn as_column_index(&self) -> Option<usize> {
        self.argument.as_ref()?.as_column_index()
    }
}

impl CompiledAggregates {
    pub(super) fn evaluate_inputs(&self, block: &mut Block, inputs: &mut AggregateInputs) {
        let (width, parse_options, arguments) = (block.columns.len(), &self.parse_options, &mut inputs.arguments);
        arguments.resize_with(self.accumulators.len(), ArgumentValues::default);
        for (accumulator, values) in self.accumulators.iter().zip(&mut *arguments) {
            if accumulator.extreme.is_none() {
                values.cells.evaluate(accumulator, block, width, parse_options);
            }
            match accumulator.kind {
                AccumulatorKind::Numeric(required) => values.prepare_numbers(accumulator, required, block),
                AccumulatorKind::Distinct(required) if required.sum || required.values => {
                    let mut cells = values.cells.get(block).to_vec();
                    parse_numbers(block, &mut cells, &accumulator.label, parse_options)
                }
                _ => {}
            }
            block.columns.push(std::mem::take(&mut values.cells.evaluated));
        }
        arguments
            .iter_mut()
            .zip(block.columns.drain(width..))
            .for_each(|(values, cells)| values.cells.evaluated = cells);
        for (index, accumulator) in self.accumulators.iter().enumerate() {
            let ranked_index = accumulator.extreme.and_then(|spec| self.rank_values(index, spec, block, arguments));
            arguments[index].ranked_index = ranked_index;
            if let Some(order) = accumulator.order.as_ref().filter(|_| ranked_index.is_none()) {
                order.evaluate(block, &mut arguments[index].sort_keys);
            }
        }
        self.compute_terms(arguments, block, &mut inputs.terms);
    }

    /// Evaluates the `min` or `max` at `index`, unless an earlier one has ranked the same column. Returns the
    /// [`ArgumentValues::ranked_index`].
    fn rank_values(
        &self,
        index: usize,
        spec: ExtremeSpec,
        block: &mut Block,
        arguments: &mut [ArgumentValues],
    ) -> Option<usize> {
        let accumulator = &self.accumulators[index];
        let column = accumulator.as_column_index();
        let mut same_column = (0..arguments.len())
            .filter(|&other| column.is_some() && self.accumulators[other].as_column_index() == column);
        if let Some(ranked_index) =
            same_column.clone().filter(|&other| other < index).find_map(|other| arguments[other].ranked_index)
        {
            return Some(ranked_index);
        }
        arguments[index].cells.evaluate(accumulator, block, block.columns.len(), &self.parse_options);
        let mut extremes = std::mem::take(&mut arguments[index].extremes);
        let (cells, mut summary) = (arguments[index].cells.get(block), arguments[index].cells.summary);
        extremes.parsed_values.clear();
        if spec.class == ValueClass::Number && !summary.has_only_inline() {
            let parsed_index =
                same_column.find(|&other| matches!(self.accumulators[other].kind, AccumulatorKind::Numeric(_)));
            extremes.parsed_values.extend_from_slice(arguments[parsed_index.unwrap_or(index)].cells.get(block));
            inline_numbers(&block.text, &mut extremes.parsed_values, &self.parse_options);
            summary = CellSummary::compute(&extremes.parsed_values);
        }
        let is_ranked = extremes.compute_ranks(spec.class, cells, summary, &self.parse_options);
        arguments[index].extremes = extremes;
        is_ranked.then_some(index)
    }
}

/// Converts short numbers in `cells` to inline decimals, and rejects the rows that are not numbers.
pub fn parse_numbers(block: &mut Block, cells: &mut [Cell], label: &str, parse_options: &ParseOptions) {
    if inline_numbers(&block.text, cells, parse_options) {
        return;
    }
    for (row, cell) in cells.iter_mut().enumerate().filter(|(_, cell)| !cell.is_null()) {
        match parse_number(*cell, &block.text, parse_options) {
            None if cell.is_kind(Kind::Bool) => *cell = Cell::from_count((*cell == Cell::bool(true)).into()),
            Some(Number::Small(mantissa, scale)) => *cell = Cell::decimal(mantissa, scale).unwrap_or(*cell),
            Some(Number::Float(float)) => *cell = Cell::double(float).unwrap_or(*cell),
            Some(Number::Big(_)) => {}
            None => block.reject_row(row, describe_non_number(label, *cell, &block.text)),
        }
    }
}
