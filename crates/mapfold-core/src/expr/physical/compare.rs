//! Comparison operators. Equality of untyped text with a string literal compares bytes; other comparisons go by value.

use std::cmp::Ordering;
use std::collections::HashSet;

use super::compare_inline::{Constant, Outcomes, compare_heads, compare_number_columns};
use super::datetime::{DateTimeFunction, match_zone, preserve_zone};
use super::{EvalContext, Node, Operation, parse_boolean, store_literal};
use crate::block::{Block, Cell};
use crate::buffer::{Buffer, load_u128_prefix};
use crate::expr::value_encoding::{EncodedKeys, EncodingMode, classify_cell};
use crate::expr::{Expr, Function, Literal, are_all, coerce_time, describe_value};
use crate::types::key::{self, ValueClass};
use crate::types::time::{self, TimeBasis, TimeParseError};
use crate::types::{ColumnType, ParseOptions};
use crate::{Error, Result};

/// Up to this many strings are compared one by one, which is faster than hashing.
const MAX_SHORT_LIST_LEN: usize = 8;

type Set<T> = HashSet<T, foldhash::fast::RandomState>;

/// The evaluation strategy of a comparison, chosen at compile time.
#[derive(Clone, Debug)]
pub(super) enum Comparison {
    /// Compares the operands' bytes. The flag is true for `=` and false for `!=`.
    BytesEqual(bool),
    /// Tests whether the first operand, as a boolean, equals the flag.
    Boolean(bool),
    /// `in` over string literals.
    InStrings(Set<Box<[u8]>>),
    /// `in` over a few string literals of up to 15 bytes, each as [`load_short_string`] encodes it.
    InShortStrings(Vec<u128>),
    /// `in` over numeric literals: the heads of the keys without a tail, and the full keys of the others.
    InNumbers(Set<u64>, Set<Box<[u8]>>),
    /// Compares sort keys, or inline values with `constant`, the second operand. If `requires_same_class` is set, a row
    /// whose operands differ in class is rejected.
    Values { encoding: EncodingMode, outcomes: Outcomes, requires_same_class: bool, constant: Option<Constant> },
}

fn as_literal(expr: &Expr) -> Option<&Literal> {
    if let Expr::Literal(literal) = expr { Some(literal) } else { None }
}

impl Node {
    fn as_literal(&self) -> Option<&Literal> {
        if let Operation::Literal(literal) = &self.operation { Some(literal) } else { None }
    }
}

impl Comparison {
    /// Chooses the strategy for `function`. May swap or replace the `inputs`.
    pub fn new(
        function: Function,
        arguments: &[Expr],
        inputs: &mut [Node],
        parse_options: &ParseOptions,
    ) -> Result<Comparison> {
        use Function::{Equal, Greater, GreaterOrEqual, In, Less, LessOrEqual, NotEqual};
        if function == In {
            let comparison = Comparison::from_in_list(&arguments[0], arguments[1..].iter().filter_map(as_literal));
            if matches!(comparison, Comparison::InNumbers(..)) {
                inputs[0].remove_grouping();
            }
            return Ok(comparison);
        }
        let is_equality = matches!(function, Equal | NotEqual);
        // Beside a typed value, only an explicit `text(…)` selects byte order.
        let is_typed = |argument: &Expr| argument.result_type().has_value_keys();
        let has_text = arguments.iter().any(|argument| matches!(argument, Expr::Call(Function::Text, _)))
            || arguments.iter().any(Expr::is_text) && !arguments.iter().any(is_typed);
        let has_time = arguments.iter().any(|argument| argument.result_type() == ColumnType::Time);
        let is_time = |text: &str| time::coerce(text.as_bytes(), parse_options) != Err(TimeParseError::NotATime);
        match arguments.iter().rev().find_map(as_literal) {
            Some(Literal::Text(text)) if is_equality && !(has_time && is_time(text)) => {
                return Ok(Comparison::BytesEqual(function == Equal));
            }
            Some(Literal::Bool(value)) if is_equality && !has_text => {
                inputs.swap(0, usize::from(as_literal(&arguments[1]).is_none()));
                return Ok(Comparison::Boolean(*value == (function == Equal)));
            }
            _ => {}
        }
        if !has_text {
            inputs.iter_mut().for_each(Node::remove_grouping);
            inputs.iter_mut().for_each(unwrap_time_literal);
        }
        let basis = select_time_basis(inputs, parse_options);
        let (encoding, requires_same_class) = match () {
            () if has_text => (EncodingMode::Bytes, false),
            () if has_time => (EncodingMode::CoercedTimes(basis), false),
            () => select_key_encoding(arguments, is_equality, basis, parse_options)?,
        };
        if let (EncodingMode::CoercedTimes(_), [left, right]) = (encoding, &mut *inputs) {
            align_zones(left, right, parse_options);
            align_zones(right, left, parse_options);
        }
        let mut outcomes = [
            matches!(function, Less | LessOrEqual | NotEqual),
            matches!(function, Equal | LessOrEqual | GreaterOrEqual),
            matches!(function, Greater | GreaterOrEqual | NotEqual),
        ];
        if inputs[0].as_literal().is_some() {
            inputs.swap(0, 1);
            outcomes.reverse();
        }
        let mut constant = None;
        for literal in inputs.iter().filter_map(Node::as_literal) {
            constant = compile_constant(literal, encoding, parse_options)?;
        }
        Ok(Comparison::Values { encoding, outcomes, requires_same_class, constant })
    }

    fn from_in_list<'a>(needle: &Expr, candidates: impl Iterator<Item = &'a Literal>) -> Comparison {
        let (mut strings, mut heads, mut keys) = (Set::<Box<[u8]>>::default(), Set::default(), Set::default());
        for candidate in candidates {
            match candidate {
                Literal::Text(text) => strings.insert(text.as_bytes().into()),
                Literal::Number(number) if matches!(needle, Expr::Call(Function::Text, _)) => {
                    strings.insert(number.to_string().as_bytes().into())
                }
                Literal::Number(number) => {
                    let mut full_key = Buffer::default();
                    key::push_key(&mut full_key, |tail| key::encode_number(number, tail));
                    if full_key.len() == 8 {
                        heads.insert(full_key.load_u64(0).swap_bytes())
                    } else {
                        keys.insert(full_key[..].into())
                    }
                }
                Literal::Null | Literal::Bool(_) => false,
            };
        }
        let encode_short_string =
            |string: &[u8]| load_short_string(&string.to_vec().into(), Cell::text(0, string.len()));
        match strings.len() {
            0 => Comparison::InNumbers(heads, keys),
            ..=MAX_SHORT_LIST_LEN if strings.iter().all(|string| string.len() < 16) => {
                Comparison::InShortStrings(strings.iter().map(|string| encode_short_string(string)).collect())
            }
            _ => Comparison::InStrings(strings),
        }
    }

    /// Returns true, false or [`Cell::NULL`] for each row.
    pub fn eval(&self, inputs: &[Node], context: &mut EvalContext) -> Vec<Cell> {
        let (first, parse_options) = (&inputs[0], context.parse_options);
        match self {
            Comparison::BytesEqual(expected) => {
                let (left, right) = (context.eval_spans(first), context.eval_spans(&inputs[1]));
                let compare_row = |(a, b): (Cell, Cell)| match a == Cell::NULL || b == Cell::NULL {
                    true => Cell::NULL,
                    false => Cell::bool(a.has_same_bytes(b, &context.block.text) == *expected),
                };
                left.into_iter().zip(right).map(compare_row).collect()
            }
            Comparison::Boolean(expected) => {
                let cells = context.eval(first);
                context.map_cells(cells, |_, cell, text, _| match parse_boolean(cell, text, parse_options) {
                    _ if cell.is_null() => Ok(Cell::NULL),
                    Some(value) => Ok(Cell::bool(value == *expected)),
                    None => {
                        Err(format!("{}, which is neither true nor false", describe_value(&first.label, cell, text)))
                    }
                })
            }
            Comparison::InStrings(set) => {
                let cells = context.eval_spans(first).into_iter();
                cells
                    .map(|cell| {
                        if cell == Cell::NULL { cell } else { Cell::bool(set.contains(context.block.get_bytes(cell))) }
                    })
                    .collect()
            }
            Comparison::InShortStrings(strings) => {
                let mut cells = context.eval_spans(first);
                for cell in cells.iter_mut().filter(|cell| **cell != Cell::NULL) {
                    let value = load_short_string(&context.block.text, *cell);
                    *cell = Cell::bool(strings.iter().fold(false, |is_found, &string| is_found | (string == value)));
                }
                cells
            }
            Comparison::InNumbers(heads, keys) => {
                let (sort_keys, mut full_key) = (
                    encode_cells(EncodingMode::Numbers, &eval_operand(first, context), first, context),
                    Buffer::default(),
                );
                let compare_row = |index: usize| match (sort_keys.heads[index], sort_keys.tails[index]) {
                    (key::NULL, _) => Cell::NULL,
                    (head, Cell::EMPTY) => Cell::bool(heads.contains(&head)),
                    _ => {
                        full_key.clear();
                        sort_keys.push_key(index, &context.block.text, &mut full_key);
                        Cell::bool(keys.contains(&full_key[..]))
                    }
                };
                (0..context.rows.len()).map(compare_row).collect()
            }
            &Comparison::Values { encoding, outcomes, requires_same_class, ref constant } => {
                let mut cells = context.eval(first);
                let text = &context.block.text;
                if constant.as_ref().is_some_and(|constant| constant.compare(&mut cells, outcomes, text, parse_options))
                {
                    return cells;
                }
                let mut others = eval_operand(&inputs[1], context);
                if matches!(encoding, EncodingMode::Numbers | EncodingMode::Mixed(_))
                    && compare_number_columns([&mut cells, &mut others], outcomes, &context.block.text, parse_options)
                {
                    return cells;
                }
                let operands = [(&cells, first), (&others, &inputs[1])]
                    .map(|(cells, input)| encode_cells(encoding, cells, input, context));
                compare_sort_keys(&operands, outcomes, requires_same_class.then_some(inputs), context)
            }
        }
    }
}

/// Returns the first 15 bytes of the span `cell`, and its length or 16 as the last byte.
#[inline(always)]
fn load_short_string(text: &Buffer, cell: Cell) -> u128 {
    load_u128_prefix(&text.padded()[cell.start()..], cell.len().min(15)) | (cell.len().min(16) as u128) << 120
}

/// Replaces `time('…')`, which `date '…'` also parses to, with its literal, so that it is not parsed for each row.
fn unwrap_time_literal(node: &mut Node) {
    if matches!(node.operation, Operation::DateTime(DateTimeFunction::Unary(Function::Time)))
        && node.inputs[0].as_literal().is_some()
    {
        *node = node.inputs.remove(0);
    }
}

/// Without `--tz`, a literal that has no zone is compared with the other operand's own wall clock.
fn select_time_basis(inputs: &[Node], parse_options: &ParseOptions) -> TimeBasis {
    let lacks_zone = |literal: &Literal| match literal {
        Literal::Text(text) => !time::is_instant(text.as_bytes(), parse_options),
        Literal::Number(number) => !time::is_instant(number.to_string().as_bytes(), parse_options),
        Literal::Null | Literal::Bool(_) => false,
    };
    if parse_options.zone.is_none() && inputs.iter().filter_map(Node::as_literal).any(lacks_zone) {
        TimeBasis::WallClock
    } else {
        TimeBasis::Instant
    }
}

/// Fails if `encoding` does not accept `literal`. Returns the literal's value if inline cells can be compared with it.
fn compile_constant(
    literal: &Literal,
    encoding: EncodingMode,
    parse_options: &ParseOptions,
) -> Result<Option<Constant>> {
    let mut block = Block::default();
    let cell = store_literal(literal, &mut block);
    encoding.encode_cells(&mut block, &[cell], None, "a comparison", parse_options, &mut EncodedKeys::default());
    block.rejected.pop().map_or(Ok(()), |rejection| Err(Error::Usage(rejection.reason)))?;
    Ok(match (encoding, literal) {
        (_, Literal::Null) => None,
        (EncodingMode::Numbers, Literal::Number(number)) => Constant::from_number(number),
        (EncodingMode::Times(basis) | EncodingMode::CoercedTimes(basis), _) => {
            coerce_time(cell, &block.text, parse_options).ok().map(|time| Constant::Time(basis.apply(time)))
        }
        _ => None,
    })
}

/// Makes a `date_trunc` in `side` compare as a civil time if `other` is one, and as an instant if `other` is an
/// instant.
fn align_zones(side: &mut Node, other: &Node, parse_options: &ParseOptions) {
    match &other.operation {
        Operation::Literal(Literal::Text(text)) if time::is_instant(text.as_bytes(), parse_options) => {
            preserve_zone(side)
        }
        Operation::Literal(Literal::Text(_))
        | Operation::DateTime(DateTimeFunction::Truncate(_) | DateTimeFunction::Unary(Function::Date)) => {}
        _ => match_zone(side, other),
    }
}

/// Selects the key encoding of both operands by their types. The flag is true if their classes must be checked in each
/// row.
fn select_key_encoding(
    operands: &[Expr],
    is_equality: bool,
    basis: TimeBasis,
    parse_options: &ParseOptions,
) -> Result<(EncodingMode, bool)> {
    let classify_literal = |literal: &Literal| {
        let mut block = Block::default();
        let cell = store_literal(literal, &mut block);
        (!cell.is_null()).then(|| classify_cell(cell, &block.text, parse_options))
    };
    // Where the classes differ, numbers take precedence over times, and times over text.
    let literal_class = operands.iter().filter_map(as_literal).filter_map(classify_literal).min();
    let has_readable_literal = operands.iter().filter_map(as_literal).any(|literal| {
        matches!(literal, Literal::Text(text) if time::parse(text.as_bytes(), parse_options) != Err(TimeParseError::NotATime))
    });
    let is_compact_date = |literal: &Literal| matches!(literal, Literal::Text(text) if matches!(text.len(), 8 | 14));
    let has_compact_date = operands.iter().filter_map(as_literal).any(is_compact_date);
    let are_untyped = operands.iter().all(|operand| matches!(operand.result_type(), ColumnType::Text(_)));
    let columns = operands.iter().filter(|operand| as_literal(operand).is_none());
    Ok(match (literal_class, columns.filter_map(|operand| operand.result_type().value_class()).min()) {
        (_, Some(ValueClass::Interval)) => (EncodingMode::Intervals, false),
        (Some(ValueClass::Text), Some(kind @ (ValueClass::Number | ValueClass::Clock | ValueClass::Time))) => {
            let kind = if kind == ValueClass::Number { "numbers" } else { "times" };
            let operands = format!("{} and {}", operands[0].format_label(), operands[1].format_label());
            crate::fail!("of {operands}, one is text and the other holds {kind}; to compare them by bytes, use text(…)")
        }
        (Some(ValueClass::Number), Some(ValueClass::Time)) if has_compact_date => {
            (EncodingMode::CoercedTimes(basis), false)
        }
        (None, class @ Some(ValueClass::Number)) if is_equality && are_untyped => (EncodingMode::Mixed(class), false),
        (Some(ValueClass::Number), _) | (None, Some(ValueClass::Number)) => (EncodingMode::Numbers, false),
        (Some(ValueClass::Clock), _) | (None, Some(ValueClass::Clock)) => (EncodingMode::Clocks, false),
        // Text that only resembles a time, such as `May 5`, stays text beside a text column.
        (Some(ValueClass::Time), Some(ValueClass::Text)) if !has_readable_literal => (EncodingMode::Texts, false),
        (Some(ValueClass::Time), _) | (None, Some(ValueClass::Time)) => (EncodingMode::Times(basis), false),
        (_, kind) => (if is_equality { EncodingMode::Lenient } else { EncodingMode::Texts }, kind.is_none()),
    })
}

/// Returns the value of each row, or a single value if `input` is a literal.
fn eval_operand(input: &Node, context: &mut EvalContext) -> Vec<Cell> {
    match &input.operation {
        Operation::Literal(literal) => vec![store_literal(literal, context.block)],
        _ => context.eval(input),
    }
}

/// Returns the sort keys of `cells`, the values of `input`.
fn encode_cells(encoding: EncodingMode, cells: &[Cell], input: &Node, context: &mut EvalContext) -> EncodedKeys {
    let mut sort_keys = EncodedKeys::default();
    encoding.encode_cells(
        context.block,
        cells,
        Some(context.rows),
        &input.label,
        context.parse_options,
        &mut sort_keys,
    );
    sort_keys
}

/// Compares the operands' keys row by row. A side with a single key is broadcast to all rows.
fn compare_sort_keys(
    [left, right]: &[EncodedKeys; 2],
    outcomes: Outcomes,
    checked_inputs: Option<&[Node]>,
    context: &mut EvalContext,
) -> Vec<Cell> {
    if checked_inputs.is_none()
        && left.heads.len() == context.rows.len()
        && are_all(&left.tails, |tail| tail == Cell::EMPTY)
    {
        return compare_heads(&left.heads, &right.heads, outcomes);
    }
    let (left_last, right_last) = (left.heads.len() - 1, right.heads.len() - 1);
    let compare_row = |index: usize| {
        let (i, j) = (index.min(left_last), index.min(right_last));
        let (a, b) = (left.heads[i], right.heads[j]);
        if a == key::NULL || b == key::NULL {
            return Cell::NULL;
        }
        if let Some(operands) = checked_inputs.filter(|_| ValueClass::from_head(a) != ValueClass::from_head(b)) {
            let [a, b] = [a, b].map(|head| ValueClass::from_head(head).name());
            let reason =
                format!("{} is {a} but {} is {b}; text(…) compares by bytes", operands[0].label, operands[1].label);
            context.block.reject_row(context.rows[index] as usize, reason);
            return Cell::NULL;
        }
        let mut ordering: Ordering = a.cmp(&b);
        if left.tails[i] != Cell::EMPTY && a == b {
            ordering = context.block.get_bytes(left.tails[i]).cmp(context.block.get_bytes(right.tails[j]));
        }
        Cell::bool(outcomes[(ordering as i8 + 1) as usize])
    };
    (0..context.rows.len()).map(compare_row).collect()
}
