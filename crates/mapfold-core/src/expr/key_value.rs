//! Group keys and join keys that compare by value, so that `1` and `1.00`, or one instant in two zones, are equal.

use super::cells::parse_boolean;
use super::value_encoding::EncodingMode;
use super::{are_all, coerce_time, parse_number};
use crate::block::{Block, Cell, Kind};
use crate::buffer::Buffer;
use crate::types::time::{Interval, nanos_to_seconds};
use crate::types::{ColumnType, Number, ParseOptions, key};

/// Appends the key of a typed or computed number or time, which is the same for equal values.
#[inline(always)]
pub fn push_value_key(cell: Cell, text: &Buffer, parse_options: &ParseOptions, out: &mut Buffer) {
    if cell.is_kind(Kind::Decimal)
        && let Some(head) = key::encode_short_decimal(cell.mantissa(), cell.scale())
    {
        return out.append(&head.to_be_bytes());
    }
    key::push_key(out, |tail| EncodingMode::Lenient.encode_value(cell, text, parse_options, tail).unwrap_or(key::NULL));
}

/// Replaces `cells` with cells whose kind and content are equal exactly if the keys are equal as `key_type`. Nulls become
/// [`Cell::NULL`]. A value that is not of that type compares by its text.
pub fn normalize_key_cells(block: &mut Block, cells: &mut [Cell], key_type: ColumnType, parse_options: &ParseOptions) {
    let is_normalized = match key_type {
        ColumnType::Decimal | ColumnType::Double => are_all(cells, Cell::is_inline_integer),
        ColumnType::Time | ColumnType::Boolean | ColumnType::INTERVAL => false,
        _ => are_all(cells, |cell| cell.is_kind(Kind::Text)),
    };
    if is_normalized {
        return;
    }
    for cell in cells {
        let normalized = match key_type {
            _ if cell.is_null() => Some(Cell::NULL),
            ColumnType::Decimal | ColumnType::Double => normalize_number(block, *cell, parse_options),
            ColumnType::Time => normalize_time(block, *cell, parse_options),
            ColumnType::Boolean => {
                parse_boolean(*cell, &block.text, parse_options).map(|value| Cell::from_count(value.into()))
            }
            ColumnType::INTERVAL => normalize_interval(block, *cell),
            _ => None,
        };
        *cell = normalized.unwrap_or_else(|| block.materialize_span(*cell).with_kind(Kind::Text));
    }
}

/// Returns an inline integer if the value is one, and otherwise a span of its sort key.
fn normalize_number(block: &mut Block, cell: Cell, parse_options: &ParseOptions) -> Option<Cell> {
    if cell.is_kind(Kind::Bool) {
        return Cell::decimal(cell.mantissa(), 0);
    }
    let number = parse_number(cell, &block.text, parse_options)?;
    let inline = number.to_integer().and_then(|integer| Cell::decimal(integer, 0));
    Some(inline.unwrap_or_else(|| {
        block.append_cell_with(Kind::Encoded, |out| key::push_key(out, |tail| key::encode_number(&number, tail)))
    }))
}

/// Returns the length of the interval `cell` in seconds.
pub fn parse_interval_length(cell: Cell, text: &Buffer) -> Option<Number> {
    Interval::parse(cell.format_value(text, &mut [0; 40])).map(|interval| nanos_to_seconds(interval.to_nanos()))
}

/// Returns a span of the sort key of the interval's length.
fn normalize_interval(block: &mut Block, cell: Cell) -> Option<Cell> {
    let seconds = parse_interval_length(cell, &block.text)?;
    Some(block.append_cell_with(Kind::Encoded, |out| key::push_key(out, |tail| key::encode_number(&seconds, tail))))
}

/// Returns an inline UTC timestamp if the instant is one, and otherwise a span of its sort key.
fn normalize_time(block: &mut Block, cell: Cell, parse_options: &ParseOptions) -> Option<Cell> {
    let time = coerce_time(cell, &block.text, parse_options).ok()?;
    let micros = time.seconds * 1_000_000 + i64::from(time.nanos / 1000);
    let inline = Cell::timestamp(micros, true).filter(|_| time.nanos.is_multiple_of(1000));
    Some(inline.unwrap_or_else(|| {
        block.append_cell_with(Kind::Encoded, |out| key::push_key(out, |tail| key::encode_time(time, tail)))
    }))
}
