//! The input of a kernel: one column of cells for each argument.

use std::ops::Range;

use crate::block::{Block, Cell, Kind};
use crate::buffer::Buffer;
use crate::expr::cells::{describe_non_time, map_inline};
use crate::expr::{TextBuilder, are_all, coerce_time, describe_non_number, describe_value, parse_number};
use crate::types::{Number, ParseOptions, Time};

/// The maximum size in bytes of a value that a function such as `repeat` generates for one row. It bounds the memory
/// of a block. A constant is stored once for each block, and so may be larger.
const GENERATED_VALUE_LIMIT: usize = 64 << 10;

/// The result for one row. An `Err` rejects the row with that reason.
pub type RowResult = Result<Cell, String>;

pub struct Arguments<'a> {
    pub block: &'a mut Block,
    /// The row of `block` for each index in `columns`.
    pub rows: &'a [u32],
    pub parse_options: &'a ParseOptions,
    pub columns: Vec<Vec<Cell>>,
    /// The name of each argument in messages.
    pub labels: Vec<&'a str>,
    /// True if no argument refers to a column.
    pub is_constant: bool,
}

/// The arguments in one row. A method's `index` is that of an argument, from 0.
pub struct Row<'a> {
    columns: &'a [Vec<Cell>],
    row_index: usize,
    labels: &'a [&'a str],
    is_constant: bool,
    pub text: &'a Buffer,
    pub parse_options: &'a ParseOptions,
}

impl Arguments<'_> {
    /// Applies `transform` to each row. The result is null if any argument is null.
    #[inline(always)]
    pub fn map_rows(self, transform: impl FnMut(&Row, &mut TextBuilder) -> RowResult) -> Vec<Cell> {
        let results = self.propagate_nulls();
        self.fill_results(results, transform)
    }

    /// Applies `transform` to each row, including rows with null arguments.
    #[inline(always)]
    pub fn map_rows_with_nulls(self, transform: impl FnMut(&Row, &mut TextBuilder) -> RowResult) -> Vec<Cell> {
        let results = vec![Cell::EMPTY; self.rows.len()];
        self.fill_results(results, transform)
    }

    /// Like [`Arguments::map_rows`], for a function whose result is the text that `write` appends.
    #[inline(always)]
    pub fn map_to_text(self, mut write: impl FnMut(&Row, &mut Buffer) -> Result<(), String>) -> Vec<Cell> {
        self.map_rows(|row, builder| builder.try_append_with(Kind::Text, |out| write(row, out)))
    }

    /// Applies [`map_inline`] to the arguments at `indexes`.
    #[inline(always)]
    pub fn map_inline<const N: usize>(
        &self,
        indexes: [usize; N],
        operation: impl Fn([Cell; N]) -> Option<Cell>,
    ) -> Option<Vec<Cell>> {
        map_inline(indexes.map(|index| self.columns[index].as_slice()), operation)
    }

    /// Returns the wall clock of `cell` in microseconds since 1970, if it is an inline time and no zone is set.
    #[inline(always)]
    pub fn get_inline_micros(&self, cell: Cell) -> Option<i64> {
        (cell.is_inline_time() & self.parse_options.zone.is_none()).then(|| cell.micros())
    }

    /// Returns null for each row that has a null argument, and [`Cell::EMPTY`] for the others.
    fn propagate_nulls(&self) -> Vec<Cell> {
        let mut results = vec![Cell::EMPTY; self.rows.len()];
        for column in self.columns.iter().filter(|column| !are_all(column, |cell| !cell.is_null())) {
            for (result, cell) in results.iter_mut().zip(column) {
                *result = if cell.is_null() { Cell::NULL } else { *result };
            }
        }
        results
    }

    /// Replaces each of `results` that is not null with the result of `transform`.
    #[inline(never)]
    fn fill_results(
        self,
        mut results: Vec<Cell>,
        mut transform: impl FnMut(&Row, &mut TextBuilder) -> RowResult,
    ) -> Vec<Cell> {
        let Arguments { block, rows, parse_options, columns, labels, is_constant } = self;
        let mut builder = TextBuilder::new(block);
        for (row_index, result) in results.iter_mut().enumerate().filter(|(_, result)| **result != Cell::NULL) {
            let row =
                Row { columns: &columns, row_index, labels: &labels, is_constant, text: &block.text, parse_options };
            *result = transform(&row, &mut builder).unwrap_or_else(|reason| {
                block.reject_row(rows[row_index] as usize, reason);
                Cell::NULL
            });
        }
        builder.commit(block);
        results
    }
}

impl<'a> Row<'a> {
    #[inline(always)]
    pub fn argument_count(&self) -> usize {
        self.columns.len()
    }

    #[inline(always)]
    pub fn get_cell(&self, index: usize) -> Cell {
        self.columns[index][self.row_index]
    }

    #[inline(always)]
    pub fn iter_cells(&self) -> impl Iterator<Item = Cell> + Clone {
        self.columns.iter().map(|column| column[self.row_index])
    }

    /// Returns the bytes of a text parameter.
    #[inline(always)]
    pub fn get_bytes(&self, index: usize) -> &'a [u8] {
        &self.text.padded()[self.get_cell(index).range()]
    }

    /// Like [`Row::get_bytes`], but returns `None` if the argument is omitted.
    #[inline(always)]
    pub fn get_optional_bytes(&self, index: usize) -> Option<&'a [u8]> {
        (index < self.argument_count()).then(|| self.get_bytes(index))
    }

    /// Returns a span for the byte `range` of the first argument.
    #[inline(always)]
    pub fn create_span(&self, range: Range<usize>) -> Cell {
        Cell::text(self.get_cell(0).start() + range.start, range.len())
    }

    #[inline(always)]
    pub fn get_number(&self, index: usize) -> Result<Number, String> {
        let cell = self.get_cell(index);
        parse_number(cell, self.text, self.parse_options)
            .ok_or_else(|| describe_non_number(self.labels[index], cell, self.text))
    }

    #[inline(always)]
    pub fn get_float(&self, index: usize) -> Result<f64, String> {
        self.get_number(index).map(|number| number.to_f64())
    }

    #[inline(always)]
    pub fn get_integer(&self, index: usize) -> Result<i64, String> {
        self.get_number(index)?.to_integer().ok_or_else(|| self.describe_error(index, "not a 64-bit integer"))
    }

    /// Returns a length or an index, or `default` if the argument is omitted. The value is clamped to ±2^60, which
    /// exceeds any length and keeps sums from overflowing.
    #[inline(always)]
    pub fn get_count(&self, index: usize, default: i64) -> Result<i64, String> {
        Ok(if index < self.argument_count() { self.get_integer(index)? } else { default }.clamp(-1 << 60, 1 << 60))
    }

    /// Returns the argument as `time(x)` reads it.
    #[inline(always)]
    pub fn get_time(&self, index: usize) -> Result<Time, String> {
        let cell = self.get_cell(index);
        coerce_time(cell, self.text, self.parse_options)
            .map_err(|error| describe_non_time(self.labels[index], cell, self.text, error, self.parse_options))
    }

    /// Formats a rejection reason: `column 3 holds "x", ` followed by `problem`.
    #[cold]
    pub fn describe_error(&self, index: usize, problem: &str) -> String {
        format!("{}, {problem}", describe_value(self.labels[index], self.get_cell(index), self.text))
    }

    /// Fails if `function` may not generate a value of `len` bytes. `constant_limit` applies if it is a constant.
    pub fn check_generated_len(&self, function: &str, len: usize, constant_limit: usize) -> Result<(), String> {
        let (limit, unit_shift, unit) =
            if self.is_constant { (constant_limit, 20, "MiB") } else { (GENERATED_VALUE_LIMIT, 10, "KiB") };
        if len <= limit {
            return Ok(());
        }
        Err(format!("the result of {function} is longer than {} {unit}, which is the limit", limit >> unit_shift))
    }
}

/// Returns the cell for `value`.
#[inline(always)]
pub fn store_integer(value: i64, builder: &mut TextBuilder) -> RowResult {
    builder.append_number(&Number::Small(value, 0))
}

/// Returns the cell for `value`. Adding zero normalizes `-0` to `0`.
#[inline(always)]
pub fn store_float(value: f64, builder: &mut TextBuilder) -> RowResult {
    builder.append_number(&Number::Float(value + 0.0))
}
