//! SQL expressions: parsed into an [`Expr`], bound to a block's columns, and evaluated as a [`PhysicalExpr`].
//!
//! Functions have DuckDB's semantics, except that arithmetic is exact and a value's type is inferred from its text.

mod cells;
mod folding;
mod function;
mod inference;
mod inline_numbers;
mod key_value;
mod lower;
mod parser;
mod physical;
mod registry;
mod scan_filter;
pub mod sort_key;
mod sort_key_kernels;
#[cfg(test)]
pub(super) mod tests;
mod time_operators;
mod tokens;
mod typing;
mod value_encoding;

use std::fmt;

pub use cells::{TextBuilder, convert_numeric_text, describe_value, get_decimal_mark};
pub use cells::{are_all, coerce_time, describe_non_number, parse_number, store_number, to_inline_number};
pub use function::{AggregateFunction, Function};
pub use inference::{Sample, infer_column_type};
pub use inline_numbers::{LANES, inline_numbers, load_words};
pub use key_value::{normalize_key_cells, parse_interval_length, push_value_key};
pub(crate) use lower::measure_depth;
pub use lower::{LoweringError, LoweringHooks, lower_sql_expr, lower_sql_window_aggregate};
pub use parser::{parse_condition, parse_join_keys, parse_list, parse_order};
pub use physical::PhysicalExpr;
pub(crate) use registry::calendar;
pub use registry::{NOT_A_LIST, initialize_start_time, load_json_value, parse_list_cell};
pub use registry::{format_function_reference, is_aggregate_name, iter_function_names};
pub use scan_filter::build_scan_filter;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::format::Column;
use crate::types::time::Interval;
use crate::types::{ColumnType, Number};

/// The maximum depth of an expression tree. Each operator of a chain such as `a + b + c` adds a level.
pub const DEPTH_LIMIT: usize = 200;

/// A logical expression.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Expr {
    Column(Column),
    BoundColumn(ColumnRef),
    /// Computed text, with the type that was inferred for it from the sample.
    Typed(ColumnType, Box<Expr>),
    /// `*` as an entire list item.
    Star,
    /// A name, subquery or window call of a SQL statement, by its index there. The binder replaces it.
    Operand(usize),
    Aggregate(Box<Aggregate>),
    Literal(Literal),
    /// A call of a function or an operator. The argument count is already validated.
    Call(Function, Vec<Expr>),
}

/// A reference to a column of a plan or a block.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ColumnRef {
    pub index: usize,
    /// The name in messages: `column 3`, `column "amount"`.
    pub label: String,
    pub column_type: ColumnType,
    /// For a column of a joined file, the index of the column that holds the joined row's location.
    pub location_index: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Literal {
    Null,
    Bool(bool),
    Number(Number),
    Text(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Aggregate {
    pub function: AggregateFunction,
    /// `None` only for `count()` and `count(*)`.
    pub argument: Option<Expr>,
    pub distinct: bool,
    /// The sort keys, as in `list(x order by y desc)`.
    pub order_by: Vec<NamedExpr>,
    /// True for a `min` or `max` that compares numeric text by value, but returns it as text.
    pub keeps_text: bool,
}

impl Aggregate {
    /// Returns a call without modifiers.
    pub fn new(function: AggregateFunction, argument: Option<Expr>) -> Aggregate {
        Aggregate { function, argument, distinct: false, order_by: Vec::new(), keeps_text: false }
    }
}

/// One item of a comma-separated expression list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NamedExpr {
    /// The alias if there is one; else the name of the underlying column (`c3` if numbered); else the source text.
    pub name: String,
    pub has_alias: bool,
    pub expr: Expr,
    pub descending: bool,
}

impl Expr {
    /// Returns a reference to column `index`, whose type is not yet resolved.
    pub fn bound_column(index: usize, label: String) -> Expr {
        Expr::BoundColumn(ColumnRef { index, label, column_type: ColumnType::Unknown, location_index: None })
    }

    pub fn call(function: Function, arguments: impl Into<Vec<Expr>>) -> Expr {
        Expr::Call(function, arguments.into())
    }

    /// Returns a call of the kernel that is registered as `name`.
    pub fn call_kernel(name: &str, arguments: impl Into<Vec<Expr>>) -> Expr {
        Expr::call(Function::from_kernel_name(name), arguments)
    }

    pub fn from_text(text: &str) -> Expr {
        Expr::Literal(Literal::Text(text.to_owned()))
    }

    pub fn from_interval(interval: Interval) -> Expr {
        Expr::Typed(ColumnType::INTERVAL, Box::new(Expr::from_text(&interval.to_string())))
    }

    /// Returns the value of an interval literal.
    pub fn as_interval(&self) -> Option<Interval> {
        let Expr::Typed(ColumnType::INTERVAL, inner) = self else { return None };
        if let Expr::Literal(Literal::Text(text)) = &**inner { Interval::parse(text.as_bytes()) } else { None }
    }

    /// Returns true for a literal, and for `time('…')`, which is the literal form of a time.
    pub fn is_literal(&self) -> bool {
        match self {
            Expr::Call(Function::Time, arguments) => matches!(arguments[..], [Expr::Literal(_)]),
            _ => matches!(self, Expr::Literal(_)),
        }
    }

    /// Returns true if the expression has the same value in every row.
    pub fn is_constant(&self) -> bool {
        self.iter_subexprs().all(|subexpr| matches!(subexpr, Expr::Literal(_) | Expr::Typed(..) | Expr::Call(..)))
    }

    /// Returns a copy in which each subexpression for which `replace` returns `Some` is replaced. Traversal is
    /// top-down.
    pub fn rewrite(&self, replace: &mut dyn FnMut(&Expr) -> Result<Option<Expr>>) -> Result<Expr> {
        if let Some(replaced) = replace(self)? {
            return Ok(replaced);
        }
        Ok(match self {
            Expr::Call(function, arguments) => {
                Expr::Call(*function, arguments.iter().map(|subexpr| subexpr.rewrite(replace)).collect::<Result<_>>()?)
            }
            Expr::Aggregate(aggregate) => {
                let mut copy = aggregate.clone();
                for subexpr in copy.argument.iter_mut().chain(copy.order_by.iter_mut().map(|item| &mut item.expr)) {
                    *subexpr = subexpr.rewrite(replace)?;
                }
                Expr::Aggregate(copy)
            }
            Expr::Typed(column_type, inner) => Expr::Typed(*column_type, Box::new(inner.rewrite(replace)?)),
            leaf => leaf.clone(),
        })
    }

    /// Like [`Expr::rewrite`], for a replacement that cannot fail.
    pub fn map_subexprs(&self, mut replace: impl FnMut(&Expr) -> Option<Expr>) -> Expr {
        self.rewrite(&mut |subexpr| Ok(replace(subexpr))).expect("only the replacement can fail")
    }

    /// Iterates over this expression and all its subexpressions in pre-order.
    pub fn iter_subexprs(&self) -> impl Iterator<Item = &Expr> {
        let mut stack = vec![self];
        std::iter::from_fn(move || {
            let next = stack.pop()?;
            match next {
                Expr::Typed(_, inner) => stack.push(inner),
                Expr::Call(_, arguments) => stack.extend(arguments.iter().rev()),
                Expr::Aggregate(aggregate) => {
                    stack.extend(aggregate.order_by.iter().rev().map(|item| &item.expr).chain(&aggregate.argument))
                }
                _ => {}
            }
            Some(next)
        })
    }

    /// Returns every reference to an unbound column.
    pub fn collect_columns(&self) -> Vec<&Column> {
        self.iter_subexprs()
            .filter_map(|subexpr| if let Expr::Column(column) = subexpr { Some(column) } else { None })
            .collect()
    }

    pub fn iter_bound_columns(&self) -> impl Iterator<Item = &ColumnRef> {
        self.iter_subexprs().filter_map(|expr| if let Expr::BoundColumn(column) = expr { Some(column) } else { None })
    }

    /// Returns the operands of the top-level `and`, or else the expression itself.
    pub fn split_conjuncts(&self) -> Vec<&Expr> {
        match self {
            Expr::Call(Function::And, operands) => operands.iter().flat_map(Expr::split_conjuncts).collect(),
            _ => vec![self],
        }
    }

    /// Returns the `and` of one or more `conjuncts`.
    pub fn from_conjuncts(mut conjuncts: Vec<Expr>) -> Expr {
        if conjuncts.len() == 1 { conjuncts.remove(0) } else { Expr::Call(Function::And, conjuncts) }
    }

    /// Returns the `or` of one or more `disjuncts`.
    pub fn from_disjuncts(mut disjuncts: Vec<Expr>) -> Expr {
        if disjuncts.len() == 1 { disjuncts.remove(0) } else { Expr::Call(Function::Or, disjuncts) }
    }

    pub fn from_count(count: usize) -> Expr {
        Expr::Literal(Literal::Number(Number::Small(count as i64, 0)))
    }

    /// Returns the index of the bound column that this expression is.
    pub fn as_column_index(&self) -> Option<usize> {
        if let Expr::BoundColumn(column) = self { Some(column.index) } else { None }
    }

    pub fn has_aggregate(&self) -> bool {
        self.iter_subexprs().any(|subexpr| matches!(subexpr, Expr::Aggregate(_)))
    }

    /// Returns the bound or unbound column that this expression is, ignoring any `text`, `num` or `time` around it.
    pub fn as_source_column(&self) -> Option<&Expr> {
        match self {
            Expr::Column(_) | Expr::BoundColumn(_) => Some(self),
            Expr::Call(Function::Text | Function::Num | Function::Time, inner) => inner.first()?.as_source_column(),
            _ => None,
        }
    }

    /// Returns true if the values are ordered by bytes, as those of `text(…)` are.
    pub fn is_text(&self) -> bool {
        self.result_type() == ColumnType::BYTES
    }

    /// Formats the expression for messages, truncated to 100 characters: `column 3`, `substr(column "phone", 1, 3)`.
    pub fn format_label(&self) -> String {
        let mut label =
            crate::message::escape_for_display(self.as_source_column().unwrap_or(self).to_string().as_bytes());
        if let Some((end, _)) = label.char_indices().nth(100) {
            label.replace_range(end.., "…");
        }
        label
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Expr::Column(column) => column.fmt(f),
            Expr::BoundColumn(column) => f.write_str(&column.label),
            Expr::Typed(_, inner) => inner.fmt(f),
            Expr::Star => f.write_str("*"),
            Expr::Operand(_) => f.write_str("…"),
            Expr::Literal(Literal::Null) => f.write_str("null"),
            Expr::Literal(Literal::Bool(value)) => value.fmt(f),
            Expr::Literal(Literal::Number(number)) => number.fmt(f),
            Expr::Literal(Literal::Text(text)) => write!(f, "'{text}'"),
            Expr::Aggregate(aggregate) => {
                let distinct = if aggregate.distinct { "distinct " } else { "" };
                write!(
                    f,
                    "{}({distinct}{})",
                    aggregate.function.name(),
                    aggregate.argument.as_ref().unwrap_or(&Expr::Star)
                )
            }
            Expr::Call(function, arguments) => {
                let arguments: Vec<_> = arguments.iter().map(Expr::to_string).collect();
                match function.name() {
                    operator if function.is_infix() => write!(f, "({})", arguments.join(&format!(" {operator} "))),
                    name => write!(f, "{name}({})", arguments.join(", ")),
                }
            }
        }
    }
}
