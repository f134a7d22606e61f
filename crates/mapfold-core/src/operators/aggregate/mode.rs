//! Finds the most frequent value of a group in constant memory, from counted list items that arrive in order of value.

use super::list::split_item;
use crate::block::{Block, Cell, Kind};
use crate::buffer::load_u64;
use crate::expr::{Expr, Function};
use crate::types::ColumnType;
use crate::types::key::ValueClass;
use crate::types::number::{self, DecimalMark};

/// Returns the sort keys under which equal values of `argument` are adjacent. Untyped text is equal by its bytes.
pub(super) fn create_sort_exprs(argument: &Expr) -> Vec<Expr> {
    let (argument_type, bytes) = (argument.result_type(), Expr::call(Function::Text, [argument.clone()]));
    match argument_type.value_class() {
        _ if argument_type.has_value_keys() => vec![argument.clone()],
        Some(ValueClass::Number) => vec![argument.clone(), bytes],
        _ => vec![bytes],
    }
}

/// A run of equal items.
#[derive(Default)]
struct Run {
    first_item: Vec<u8>,
    len: u64,
}

#[derive(Default)]
pub(super) struct ModeCounter {
    current: Run,
    /// The first of the longest runs before `current`.
    longest: Run,
}

impl ModeCounter {
    pub fn clear(&mut self) {
        (self.current.len, self.longest.len) = (0, 0);
    }

    /// `bytes` holds a row count and a list item, which was [pushed](super::list::push_item) with `is_keyed`.
    pub fn add_count(&mut self, bytes: &[u8], is_keyed: bool) {
        let item = &bytes[size_of::<u64>()..];
        if self.current.len == 0 || split_item(item, is_keyed).0 != split_item(&self.current.first_item, is_keyed).0 {
            self.end_run();
            item.clone_into(&mut self.current.first_item);
        }
        self.current.len += load_u64(bytes, 0);
    }

    fn end_run(&mut self) {
        if self.current.len > self.longest.len {
            std::mem::swap(&mut self.current, &mut self.longest);
        }
        self.current.len = 0;
    }

    /// Returns the least of the most frequent values, as a cell of `value_type`.
    pub fn finish(&mut self, value_type: ColumnType, block: &mut Block) -> Cell {
        self.end_run();
        if self.longest.len == 0 {
            return Cell::NULL;
        }
        let text = split_item(&self.longest.first_item, value_type.has_value_keys()).1;
        let kind = match (value_type, text) {
            (ColumnType::Boolean, b"true" | b"false") => return Cell::bool(text == b"true"),
            // The type comes from a sample, which a later JSON value need not fit.
            (ColumnType::Decimal, _) if number::parse(text, DecimalMark::Either).is_some() => Kind::Number,
            (ColumnType::Double, _) if number::parse_float(text).is_some() => Kind::Float,
            (ColumnType::Time, _) => Kind::Time,
            _ => Kind::Text,
        };
        block.append_cell(kind, text)
    }
}
