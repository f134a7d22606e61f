//! Infers types from a sample of rows, for the columns of a scan and for computed text.
//!
//! All other types follow from these through [`Expr::result_type`], so compiling an expression needs no data.

use super::cells::holds_null_marker;
use super::folding::fold_constants;
use super::registry::{TimeForm, get_time_form, load_json_value, parse_list_cell, warn_of_doubled_backslashes};
use super::time_operators::{is_overloaded, resolve_overload};
use super::value_encoding::classify_cell;
use super::{ColumnRef, Expr, Function, PhysicalExpr, TextBuilder, coerce_time, describe_non_number, parse_number};
use crate::Result;
use crate::block::{Block, Cell, Kind};
use crate::buffer::Buffer;
use crate::types::key::ValueClass;
use crate::types::number::{DecimalMark, GroupedNumber, detect_grouping, looks_numeric};
use crate::types::{ColumnType, ParseOptions, time};

/// The number of leading non-null values from which a type is inferred.
const SAMPLE_VALUES: usize = 1000;

/// Returns the type of a column whose first values are `cells`. Null markers such as `NA` do not count.
pub fn infer_column_type(cells: &[Cell], text: &Buffer, parse_options: &ParseOptions) -> ColumnType {
    let non_null_cells = cells.iter().copied().filter(|cell| !cell.is_null());
    let values: Vec<_> =
        non_null_cells.clone().filter(|&cell| !holds_null_marker(cell, text)).take(SAMPLE_VALUES).collect();
    if values.is_empty() {
        return ColumnType::Unknown;
    }
    let get_cell_type = |cell: Cell| match cell.kind() {
        Kind::Decimal | Kind::Number => ColumnType::Decimal,
        Kind::Double | Kind::Float => ColumnType::Double,
        Kind::Date | Kind::Timestamp | Kind::Time => ColumnType::Time,
        Kind::Bool => ColumnType::Boolean,
        _ => ColumnType::STRING,
    };
    non_null_cells
        .map(get_cell_type)
        .try_fold(ColumnType::Unknown, ColumnType::unify)
        .filter(|&common_type| common_type != ColumnType::STRING)
        .unwrap_or_else(|| ColumnType::Text(find_most_frequent_class(&values, text, parse_options)))
}

/// Returns the most frequent class among `values`. Numbers win a tie, then times.
fn find_most_frequent_class(values: &[Cell], text: &Buffer, parse_options: &ParseOptions) -> ValueClass {
    let get_text = |cell: &Cell| cell.is_kind(Kind::Text).then(|| &text.padded()[cell.range()]);
    let texts: Vec<_> = values.iter().filter_map(get_text).collect();
    if are_long_identifiers(&texts) {
        return ValueClass::Bytes;
    }
    let grouping = detect_grouping(&texts, DecimalMark::from_options(parse_options));
    let classify = |cell: &Cell| match grouping.zip(get_text(cell)) {
        Some((mark, bytes)) if GroupedNumber::parse(bytes, mark).is_some() => ValueClass::Number,
        _ => classify_cell(*cell, text, parse_options),
    };
    let classes: Vec<_> = values.iter().map(classify).collect();
    // `max_by_key` returns the last maximum.
    let candidates = [ValueClass::Text, ValueClass::Clock, ValueClass::Time, ValueClass::Number];
    match (candidates.into_iter().max_by_key(|class| classes.iter().filter(|other| *other == class).count()), grouping)
    {
        (Some(ValueClass::Number), Some(mark)) => ValueClass::GroupedNumber(mark),
        (class, _) => class.unwrap_or(ValueClass::Text),
    }
}

/// Returns true for identifiers that are mostly digits, such as Chinese ID numbers, some of which end in `X`.
fn are_long_identifiers(texts: &[&[u8]]) -> bool {
    const MIN_DIGIT_COUNT: usize = 14;
    let is_identifier = |text: &&[u8]| {
        text.split_last().is_some_and(|(last, digits)| {
            digits.len() >= MIN_DIGIT_COUNT && digits.iter().all(u8::is_ascii_digit) && last.is_ascii_alphanumeric()
        })
    };
    texts.iter().all(is_identifier) && texts.iter().any(|text| text.last().is_some_and(u8::is_ascii_alphabetic))
}

/// Where `branches` are numbers and text of numbers, makes that text compare by value too.
fn convert_numeric_branches(branches: &mut [&mut Expr]) {
    let is_numeric_text = |branch: &Expr| branch.result_type() == ColumnType::Text(ValueClass::Number);
    let is_numeric = |branch: &&mut Expr| matches!(branch.result_type().value_class(), None | Some(ValueClass::Number));
    if branches.iter().all(is_numeric) && branches.iter().any(|branch| branch.result_type().has_value_keys()) {
        for branch in branches.iter_mut().filter(|branch| is_numeric_text(branch)) {
            **branch = Expr::call_kernel("_mark_numbers", [branch.clone()]);
        }
    }
}

/// Where `operands` are a boolean and text, neither of them a literal, makes that text compare as a boolean.
fn convert_boolean_operands(operands: &mut [Expr]) {
    if operands.iter().any(|operand| operand.result_type() == ColumnType::Boolean)
        && !operands.iter().any(|operand| matches!(operand, Expr::Literal(_)) || operand.is_text())
    {
        for operand in operands.iter_mut().filter(|operand| matches!(operand.result_type(), ColumnType::Text(_))) {
            *operand = Expr::call_kernel("_cast", [operand.clone(), Expr::from_text("boolean")]);
        }
    }
}

/// The first rows of a plan's input. Column `index` holds the values of the [`ColumnRef`] with that index.
pub struct Sample<'a> {
    pub block: &'a mut Block,
    pub parse_options: &'a ParseOptions,
}

impl Sample<'_> {
    /// Returns `expr` with the types of its columns, and of the text that it returns or compares, filled in.
    /// Operators on times get their kernels, and constants are folded.
    pub fn resolve_types(&mut self, expr: &Expr) -> Result<Expr> {
        warn_of_doubled_backslashes(expr);
        fold_constants(&self.resolve_result(expr)?, self.parse_options)
    }

    fn resolve_result(&mut self, expr: &Expr) -> Result<Expr> {
        let resolved = self.resolve_operands(expr)?;
        if !resolved.is_computed_text() {
            return Ok(resolved);
        }
        let cells = self.evaluate(&resolved)?;
        let (text, parse_options) = (&self.block.text, self.parse_options);
        let is_unreadable = |cell: &Cell| !cell.is_null() && coerce_time(*cell, text, parse_options).is_err();
        let column_type = match infer_column_type(&cells, text, parse_options) {
            // The user chose the format, so a time that cannot be read back is not a bad value.
            ColumnType::Text(ValueClass::Time)
                if matches!(resolved, Expr::Call(Function::Strftime, _)) && cells.iter().any(is_unreadable) =>
            {
                ColumnType::BYTES
            }
            column_type => column_type,
        };
        Ok(Expr::Typed(column_type, Box::new(resolved)))
    }

    /// Resolves the types of `expr` and compiles it.
    pub fn compile(&mut self, expr: &Expr) -> Result<PhysicalExpr> {
        PhysicalExpr::new(&self.resolve_types(expr)?, self.parse_options)
    }

    fn resolve_operands(&mut self, expr: &Expr) -> Result<Expr> {
        expr.rewrite(&mut |subexpr| match subexpr {
            Expr::BoundColumn(column) if column.column_type == ColumnType::Unknown => {
                let cells = self.block.columns.get(column.index).map_or(&[][..], Vec::as_slice);
                let column_type = infer_column_type(cells, &self.block.text, self.parse_options);
                Ok(Some(Expr::BoundColumn(ColumnRef { column_type, ..column.clone() })))
            }
            Expr::Call(function, operands) if is_overloaded(*function) => {
                self.resolve_overloaded_call(*function, operands).map(Some)
            }
            &Expr::Call(function @ (Function::Case | Function::Coalesce), ref operands) => {
                let mut operands =
                    operands.iter().map(|operand| self.resolve_operands(operand)).collect::<Result<Vec<_>>>()?;
                let step = if function == Function::Case { 2 } else { 1 };
                convert_numeric_branches(&mut Vec::from_iter(operands.chunks_mut(step).filter_map(<[Expr]>::last_mut)));
                Ok(Some(Expr::Call(function, operands)))
            }
            _ => Ok(None),
        })
    }

    fn resolve_overloaded_call(&mut self, function: Function, operands: &[Expr]) -> Result<Expr> {
        let mut resolved = Vec::with_capacity(operands.len());
        for operand in operands {
            resolved.push(self.resolve_result(operand)?);
        }
        if resolved.iter().any(|operand| matches!(operand.result_type(), ColumnType::Decimal | ColumnType::Double)) {
            for operand in resolved.iter_mut().filter(|operand| operand.result_type() == ColumnType::Boolean) {
                *operand = Expr::call_kernel("_cast", [operand.clone(), Expr::from_text("integer")]);
            }
        }
        if matches!(function, Function::Equal | Function::NotEqual) {
            convert_boolean_operands(&mut resolved);
        }
        Ok(resolve_overload(function, resolved, &mut |operand| self.find_time_form(operand)))
    }

    /// Returns [`TimeForm::Date`] if all sampled times of `expr` are dates, and `None` if there are none.
    fn find_time_form(&mut self, expr: &Expr) -> Option<TimeForm> {
        let cells = self.evaluate(expr).ok()?;
        let (text, parse_options) = (&self.block.text, self.parse_options);
        let get_form =
            |cell| Some(get_time_form(cell, coerce_time(cell, text, parse_options).ok()?, text, parse_options));
        cells.into_iter().filter(|cell| !cell.is_null()).take(SAMPLE_VALUES).filter_map(get_form).max()
    }

    /// Evaluates `expr`, whose types must be resolved. A row that fails gives null, and so does an unsampled column.
    pub fn evaluate(&mut self, expr: &Expr) -> Result<Vec<Cell>> {
        Ok(self.evaluate_compiled(expr, &PhysicalExpr::new(expr, self.parse_options)?))
    }

    /// Returns the type of the elements of `list`, and the first of them, at most one for each row of the sample.
    pub fn sample_elements(&mut self, list: &Expr) -> Result<(ColumnType, Vec<Cell>)> {
        let lists = self.evaluate(list)?;
        let (mut builder, text) = (TextBuilder::new(self.block), &self.block.text);
        let lists = lists.into_iter().filter_map(|cell| parse_list_cell(cell, text));
        let elements = lists.flat_map(|list| list.iter_children(text)).take(SAMPLE_VALUES);
        let mut cells: Vec<_> =
            elements.filter_map(|element| load_json_value(element.value, text, &mut builder).ok()).collect();
        builder.commit(self.block);
        // A list holds a time as text.
        let is_time = |subexpr: &Expr| matches!(subexpr.result_type(), ColumnType::Time | ColumnType::INTERVAL);
        let element_type = match infer_column_type(&cells, &self.block.text, self.parse_options) {
            ColumnType::Text(ValueClass::Time) if list.iter_subexprs().any(is_time) => ColumnType::Time,
            element_type => element_type,
        };
        cells.truncate(self.block.row_count());
        Ok((element_type, cells))
    }

    fn evaluate_compiled(&mut self, expr: &Expr, physical_expr: &PhysicalExpr) -> Vec<Cell> {
        let row_count = self.block.row_count();
        for column in expr.iter_bound_columns() {
            self.block.ensure_width(column.index + 1);
            self.block.columns[column.index].resize(row_count, Cell::NULL);
        }
        let mut cells = Vec::new();
        physical_expr.eval(self.block, &mut cells);
        self.block.rejected.clear();
        cells
    }

    /// Returns a description of the first value of `expr` that resembles a number but would be sorted as text.
    pub fn find_numeric_text(&mut self, expr: &Expr) -> Result<Option<String>> {
        let physical_expr = PhysicalExpr::new(expr, self.parse_options)?.into_numeric();
        let cells = if expr.is_text() { Vec::new() } else { self.evaluate_compiled(expr, &physical_expr) };
        let (text, parse_options) = (&self.block.text, self.parse_options);
        let is_numeric_text = |cell: &Cell| {
            cell.is_kind(Kind::Text)
                && looks_numeric(&text[cell.range()])
                && parse_number(*cell, text, parse_options).is_none()
                && time::parse(&text[cell.range()], parse_options).is_err()
        };
        Ok(cells.into_iter().find(is_numeric_text).map(|cell| describe_non_number(&expr.format_label(), cell, text)))
    }
}
