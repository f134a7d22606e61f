//! Vectorized evaluation of an expression over a block, one operation at a time.
//!
//! Each operation takes a selection vector of rows and returns a cell for each. `case`, `coalesce`, `and` and `or`
//! short-circuit by narrowing the selection, so a branch cannot reject a row that does not take it.

mod adaptive_cache;
mod compare;
mod compare_inline;
mod compile;
mod datetime;
mod literals;
mod numeric;
mod result_cache;
mod scalar;

use std::sync::Arc;

use crate::Result;
use crate::block::{Block, Cell, CellSummary, Kind, find_indexes, gather_items, retain_items, select_indexes};
use crate::buffer::Buffer;
use crate::expr::cells::parse_boolean;
use crate::expr::{Expr, Function, Literal, TextBuilder, are_all, describe_value, store_number};
use crate::types::ParseOptions;
use crate::types::number::DecimalMark;
use adaptive_cache::{AdaptiveCache, insert_caches};
use compare::Comparison;
pub(super) use compile::check_literal_arguments;
use datetime::DateTimeFunction;
use scalar::ScalarCall;

/// A compiled expression.
#[derive(Clone, Debug)]
pub struct PhysicalExpr {
    root: Node,
    parse_options: ParseOptions,
}

/// A node of the compiled expression tree.
#[derive(Clone, Debug)]
struct Node {
    pub operation: Operation,
    pub inputs: Vec<Node>,
    /// The name of the node in messages.
    pub label: String,
    /// The decimal mark, if the node's text comes from a column whose numbers have thousands separators.
    pub grouping: Option<DecimalMark>,
}

impl Node {
    /// Returns true if the node refers to no column.
    fn is_constant(&self) -> bool {
        !matches!(self.operation, Operation::Column(_)) && self.inputs.iter().rev().all(Node::is_constant)
    }

    /// Prepares the node for use as a number: text with thousands separators is converted, and other values are not.
    pub fn remove_grouping(&mut self) {
        if let Some(mark) = self.grouping.take() {
            self.wrap(Operation::RemoveGrouping(mark));
        }
    }

    /// Makes the node the only input of `operation`, under the same label.
    fn wrap(&mut self, operation: Operation) {
        let (operation, inputs) = (std::mem::replace(&mut self.operation, operation), std::mem::take(&mut self.inputs));
        self.inputs.push(Node { operation, inputs, label: self.label.clone(), grouping: None });
    }
}

#[derive(Clone, Debug)]
enum Operation {
    Column(usize),
    Literal(Literal),
    /// `and`, `or`, `not`, `is null`, `case`, `coalesce`, `try` or `text`.
    Logic(Function),
    Numeric(Function),
    /// Parses numbers that have thousands separators and this decimal mark.
    RemoveGrouping(DecimalMark),
    Compare(Comparison),
    Scalar(ScalarCall),
    DateTime(DateTimeFunction),
    /// The value of the only input.
    Cached(Arc<AdaptiveCache>),
}

impl PhysicalExpr {
    /// Compiles `expr`, whose columns must be bound and whose types must be resolved.
    pub fn new(expr: &Expr, parse_options: &ParseOptions) -> Result<PhysicalExpr> {
        let mut root = compile::compile(expr, parse_options)?;
        insert_caches(&mut root);
        Ok(PhysicalExpr { root, parse_options: parse_options.clone() })
    }

    /// Returns the expression for a consumer of numbers, which reads any thousands separators of its columns.
    pub fn into_numeric(mut self) -> PhysicalExpr {
        self.root.remove_grouping();
        self
    }

    /// Returns the column index if the expression is only a column reference.
    pub fn as_column_index(&self) -> Option<usize> {
        if let Operation::Column(index) = self.root.operation { Some(index) } else { None }
    }

    /// Replaces the contents of `out` with the result for each row. A row that fails is rejected in `block`.
    pub fn eval(&self, block: &mut Block, out: &mut Vec<Cell>) {
        match self.as_column_index() {
            Some(index) => out.clone_from(&block.columns[index]),
            None => *out = EvalContext::with_all_rows(block, &self.parse_options, |context| context.eval(&self.root)),
        }
    }

    /// Replaces the contents of `rows` with the indexes of the rows for which the expression is true.
    pub fn select_rows(&self, block: &mut Block, rows: &mut Vec<u32>) {
        rows.clear();
        rows.extend(0..block.row_count() as u32);
        retain_true_rows(&self.root, block, rows, &self.parse_options);
    }

    /// Like [`PhysicalExpr::select_rows`], but a row on which the expression fails is selected instead of rejected.
    pub fn select_candidate_rows(&self, block: &mut Block, rows: &mut Vec<u32>) {
        let earlier_count = block.rejected.len();
        self.select_rows(block, rows);
        if block.rejected.len() > earlier_count {
            rows.extend(block.rejected.drain(earlier_count..).map(|rejection| rejection.row as u32));
            rows.sort_unstable();
            rows.dedup();
        }
    }
}

/// Retains the `rows` of `block` for which `node` is true. Each operand of `and` sees only the rows that remain.
fn retain_true_rows(node: &Node, block: &mut Block, rows: &mut Vec<u32>, parse_options: &ParseOptions) {
    if matches!(node.operation, Operation::Logic(Function::And)) {
        return node.inputs.iter().for_each(|operand| retain_true_rows(operand, block, rows, parse_options));
    }
    let booleans = EvalContext { block, rows, parse_options }.eval_booleans(node);
    let is_true = |value| value == Cell::bool(true);
    if rows.len() == block.row_count() {
        return select_indexes(&booleans, rows, is_true);
    }
    retain_items(rows, &find_indexes(&booleans, is_true));
}

/// A block and a selection vector, `rows`, of row indexes in ascending order.
struct EvalContext<'a> {
    pub block: &'a mut Block,
    pub rows: &'a [u32],
    pub parse_options: &'a ParseOptions,
}

impl EvalContext<'_> {
    /// Calls `callback` with a context that selects every row of `block`.
    pub fn with_all_rows<T>(
        block: &mut Block,
        parse_options: &ParseOptions,
        callback: impl FnOnce(&mut EvalContext) -> T,
    ) -> T {
        let rows: Vec<u32> = (0..block.row_count() as u32).collect();
        callback(&mut EvalContext { block, rows: &rows, parse_options })
    }

    /// Calls `callback` with a context that selects a subset of the rows. `indexes` refers to `self.rows`.
    fn with_selection(&mut self, indexes: &[u32], callback: impl FnOnce(&mut EvalContext) -> Vec<Cell>) -> Vec<Cell> {
        if indexes.len() == self.rows.len() {
            return callback(self);
        }
        let mut gathered_rows = Vec::new();
        let rows = if self.rows.len() == self.block.row_count() {
            indexes
        } else {
            gather_items(self.rows, indexes, &mut gathered_rows);
            &gathered_rows
        };
        callback(&mut EvalContext { block: self.block, rows, parse_options: self.parse_options })
    }

    /// Evaluates `node` for the rows at `indexes`, and stores the results at those indexes of `out`.
    fn eval_into(&mut self, indexes: &[u32], node: &Node, out: &mut [Cell]) {
        let cells = self.with_selection(indexes, |context| context.eval(node));
        indexes.iter().zip(cells).for_each(|(&index, cell)| out[index as usize] = cell);
    }

    /// Like [`EvalContext::eval`], but a row that fails gets `replacement` and is not rejected.
    fn eval_or_replace(&mut self, node: &Node, replacement: Cell) -> Vec<Cell> {
        let earlier_count = self.block.rejected.len();
        let mut cells = self.eval(node);
        for rejection in self.block.rejected.drain(earlier_count..) {
            cells[self.rows.partition_point(|&row| (row as usize) < rejection.row)] = replacement;
        }
        cells
    }

    /// Returns the cells of the selected rows in the column at `index`.
    fn read_column(&self, index: usize) -> Vec<Cell> {
        let (column, mut cells) = (&self.block.columns[index], Vec::new());
        if column.len() == self.rows.len() {
            return column.clone();
        }
        gather_items(column, self.rows, &mut cells);
        cells
    }

    /// Evaluates `node` and returns a cell for each selected row.
    pub fn eval(&mut self, node: &Node) -> Vec<Cell> {
        match &node.operation {
            _ if self.rows.is_empty() => Vec::new(),
            Operation::Column(index) => self.read_column(*index),
            Operation::Literal(literal) => vec![store_literal(literal, self.block); self.rows.len()],
            _ if self.rows.len() > 1 && node.is_constant() => self.broadcast_constant(node),
            Operation::Logic(function) => self.eval_logic(*function, &node.inputs),
            Operation::Numeric(function) => numeric::eval(*function, node, self),
            Operation::RemoveGrouping(mark) => numeric::parse_grouped_numbers(*mark, &node.inputs[0], self),
            Operation::Compare(comparison) => comparison.eval(&node.inputs, self),
            Operation::Scalar(call) => call.eval(node, self),
            Operation::DateTime(calendar) => calendar.eval(node, self),
            Operation::Cached(cache) => cache.eval(&node.inputs[0], self),
        }
    }

    /// Evaluates `node` for the first selected row, and gives every other row the same value or rejection.
    #[inline(never)]
    fn broadcast_constant(&mut self, node: &Node) -> Vec<Cell> {
        let earlier_count = self.block.rejected.len();
        let cell = self.with_selection(&[0], |context| context.eval(node))[0];
        if let Some(reason) = self.block.rejected.get(earlier_count).map(|rejection| rejection.reason.clone()) {
            self.rows[1..].iter().for_each(|&row| self.block.reject_row(row as usize, reason.clone()));
        }
        vec![cell; self.rows.len()]
    }

    /// Evaluates `node` to a span or [`Cell::NULL`] for each row.
    pub fn eval_spans(&mut self, node: &Node) -> Vec<Cell> {
        let mut cells = self.eval(node);
        if !are_all(&cells, |cell| cell.is_kind(Kind::Text)) {
            for cell in &mut cells {
                *cell = if cell.is_null() { Cell::NULL } else { self.block.materialize_span(*cell) };
            }
        }
        cells
    }

    /// Replaces each cell with the result of `transform` for its index and value. An `Err` rejects the row with that
    /// reason.
    #[inline(always)]
    pub fn map_cells(
        &mut self,
        mut cells: Vec<Cell>,
        mut transform: impl FnMut(usize, Cell, &Buffer, &mut TextBuilder) -> Result<Cell, String>,
    ) -> Vec<Cell> {
        let mut builder = TextBuilder::new(self.block);
        for (index, cell) in cells.iter_mut().enumerate() {
            *cell = transform(index, *cell, &self.block.text, &mut builder).unwrap_or_else(|reason| {
                self.block.reject_row(self.rows[index] as usize, reason);
                Cell::NULL
            });
        }
        builder.commit(self.block);
        cells
    }

    /// Evaluates `node` to true, false or [`Cell::NULL`] for each row.
    fn eval_booleans(&mut self, node: &Node) -> Vec<Cell> {
        let (cells, parse_options) = (self.eval(node), self.parse_options);
        if CellSummary::compute(&cells).has_only(Kind::Bool)
            || are_all(&cells, |cell| cell.is_kind(Kind::Bool) | (cell == Cell::NULL))
        {
            return cells;
        }
        self.map_cells(cells, |_, cell, text, _| match cell.kind() {
            Kind::Bool => Ok(cell),
            _ if cell.is_null() => Ok(Cell::NULL),
            _ => parse_boolean(cell, text, parse_options)
                .map(Cell::bool)
                .ok_or_else(|| format!("{}, which is neither true nor false", describe_value(&node.label, cell, text))),
        })
    }

    fn eval_logic(&mut self, function: Function, inputs: &[Node]) -> Vec<Cell> {
        match function {
            Function::Not => {
                let negate =
                    |cell: Cell| if cell.is_kind(Kind::Bool) { Cell::bool(cell.mantissa() == 0) } else { cell };
                self.eval_booleans(&inputs[0]).into_iter().map(negate).collect()
            }
            Function::IsNull => self.eval(&inputs[0]).into_iter().map(|cell| Cell::bool(cell.is_null())).collect(),
            Function::Try => self.eval_or_replace(&inputs[0], Cell::NULL),
            Function::Text => {
                let mut cells = self.eval(&inputs[0]);
                for cell in cells.iter_mut().filter(|cell| !cell.is_null()) {
                    *cell = self.block.materialize_span(*cell).with_kind(Kind::Text);
                }
                cells
            }
            Function::Case => self.eval_case(inputs),
            Function::Coalesce => {
                let mut out = self.eval(&inputs[0]);
                for input in &inputs[1..] {
                    self.eval_into(&find_indexes(&out, Cell::is_null), input, &mut out);
                }
                out
            }
            _ => self.eval_connective(Cell::bool(function == Function::Or), inputs),
        }
    }

    /// Evaluates `and` or `or`. Each operand is evaluated only for the rows in which no earlier one is
    /// `deciding_value`.
    fn eval_connective(&mut self, deciding_value: Cell, operands: &[Node]) -> Vec<Cell> {
        let mut out = self.eval_booleans(&operands[0]);
        for operand in &operands[1..] {
            let undecided = find_indexes(&out, |cell| cell != deciding_value);
            let cells = self.with_selection(&undecided, |context| context.eval_booleans(operand));
            for (&index, cell) in undecided.iter().zip(cells) {
                let (current, is_replaced) = (&mut out[index as usize], (cell == deciding_value) | cell.is_null());
                *current = std::hint::select_unpredictable(is_replaced, cell, *current);
            }
        }
        out
    }

    /// Evaluates pairs of a condition and a result, and an optional default, each for the rows that are still
    /// undecided.
    fn eval_case(&mut self, inputs: &[Node]) -> Vec<Cell> {
        let (mut out, mut undecided) = (vec![Cell::NULL; self.rows.len()], Vec::from_iter(0..self.rows.len() as u32));
        let (branches, default) = inputs.as_chunks();
        for (index, [condition, result]) in branches.iter().enumerate() {
            let booleans = self.with_selection(&undecided, |context| context.eval_booleans(condition));
            let mut taken = Vec::new();
            gather_items(&undecided, &find_indexes(&booleans, |cell| cell == Cell::bool(true)), &mut taken);
            self.eval_into(&taken, result, &mut out);
            if !taken.is_empty() && 2 * (index + 1) < inputs.len() {
                retain_items(&mut undecided, &find_indexes(&booleans, |cell| cell != Cell::bool(true)));
            }
        }
        match default {
            [default] if undecided.len() == out.len() => return self.eval(default),
            [default] => self.eval_into(&undecided, default, &mut out),
            _ => {}
        }
        out
    }
}

fn store_literal(literal: &Literal, block: &mut Block) -> Cell {
    match literal {
        Literal::Null => Cell::NULL,
        Literal::Bool(value) => Cell::bool(*value),
        Literal::Number(number) => store_number(block, number.clone()),
        Literal::Text(text) => block.append_cell(Kind::Text, text.as_bytes()),
    }
}
