//! Derives the type of an expression from the types of its inputs.

use super::registry::{ResultType, find_definition};
use super::{Aggregate, AggregateFunction, Expr, Function, Literal};
use crate::types::key::ValueClass;
use crate::types::{ColumnType, Number};

impl Expr {
    /// Returns the type of the expression's values.
    pub fn result_type(&self) -> ColumnType {
        self.derive_type().unwrap_or(ColumnType::STRING)
    }

    /// Returns true if the expression computes text whose class, such as number or time, must be inferred.
    pub(super) fn is_computed_text(&self) -> bool {
        self.derive_type().is_none()
    }

    /// Returns true if the expression is a call whose values need not be text although its type is, such as a list.
    pub fn has_dynamic_values(&self) -> bool {
        let Expr::Call(function, arguments) = self else { return false };
        match function {
            Function::Try => arguments[0].has_dynamic_values(),
            _ => {
                matches!(self.result_type(), ColumnType::Text(_))
                    && matches!(
                        get_result_type(*function, arguments),
                        Some(ResultType::Dynamic | ResultType::Derived(_))
                    )
            }
        }
    }

    /// Returns `None` where the type depends on the values.
    fn derive_type(&self) -> Option<ColumnType> {
        Some(match self {
            Expr::BoundColumn(column) => column.column_type,
            Expr::Typed(column_type, _) => *column_type,
            Expr::Column(_) | Expr::Operand(_) | Expr::Star | Expr::Literal(Literal::Null) => ColumnType::Unknown,
            Expr::Literal(Literal::Bool(_)) => ColumnType::Boolean,
            Expr::Literal(Literal::Number(Number::Float(_))) => ColumnType::Double,
            Expr::Literal(Literal::Number(_)) => ColumnType::Decimal,
            Expr::Literal(Literal::Text(_)) => ColumnType::STRING,
            Expr::Call(function, arguments) => return derive_call_type(*function, arguments),
            Expr::Aggregate(aggregate) => aggregate.result_type(),
        })
    }
}

fn derive_call_type(function: Function, arguments: &[Expr]) -> Option<ColumnType> {
    use Function as F;
    let unify = |common_type: ColumnType, branch: &Expr| common_type.unify(branch.derive_type()?);
    Some(match function {
        F::Equal | F::NotEqual | F::Less | F::LessOrEqual | F::Greater | F::GreaterOrEqual => ColumnType::Boolean,
        F::In | F::And | F::Or | F::Not | F::IsNull => ColumnType::Boolean,
        F::Divide => ColumnType::Double,
        F::Add
        | F::Subtract
        | F::Multiply
        | F::Modulo
        | F::Negate
        | F::Num
        | F::Round
        | F::Floor
        | F::Ceil
        | F::Abs => derive_numeric_type(arguments),
        F::Year | F::Month | F::Day | F::Hour | F::Minute | F::Second | F::DayOfWeek | F::Epoch => ColumnType::Decimal,
        F::Time | F::Date | F::DateTrunc => ColumnType::Time,
        F::Text => ColumnType::BYTES,
        F::Coalesce | F::Try => arguments.iter().try_fold(ColumnType::Unknown, unify)?,
        F::Case => arguments.chunks(2).filter_map(<[Expr]>::last).try_fold(ColumnType::Unknown, unify)?,
        F::Strftime => return None,
        F::Scalar(_) => match get_result_type(function, arguments)? {
            ResultType::Fixed(column_type) => column_type,
            ResultType::Numeric => derive_numeric_type(arguments),
            ResultType::Derived(derive) => derive(arguments)?,
            ResultType::Text | ResultType::Dynamic => return None,
        },
    })
}

/// Returns the registered result type of a [`Function::Scalar`].
fn get_result_type(function: Function, arguments: &[Expr]) -> Option<ResultType> {
    let Function::Scalar(name) = function else { return None };
    find_definition(name.as_str(), arguments.len()).ok()?.get_result_type()
}

fn derive_numeric_type(arguments: &[Expr]) -> ColumnType {
    let has_double = arguments.iter().any(|argument| argument.result_type() == ColumnType::Double);
    if has_double { ColumnType::Double } else { ColumnType::Decimal }
}

impl Aggregate {
    pub fn result_type(&self) -> ColumnType {
        use AggregateFunction as F;
        match (&self.function, self.argument.as_ref().map(Expr::result_type).unwrap_or_default()) {
            (F::Sum | F::DiscreteQuantile(_), ColumnType::Double) => ColumnType::Double,
            (F::Count | F::Sum | F::UnroundedSum | F::DiscreteQuantile(_), _) => ColumnType::Decimal,
            (F::Avg | F::Quantile(_) | F::Stddev | F::StddevPop | F::Variance | F::VariancePop, _) => {
                ColumnType::Double
            }
            (F::Min | F::Max, ColumnType::Text(ValueClass::Number | ValueClass::GroupedNumber(_)))
                if !self.keeps_text =>
            {
                ColumnType::Decimal
            }
            (F::Min | F::Max | F::First | F::Last | F::Mode, argument_type) => argument_type,
            (F::List, _) => ColumnType::STRING,
        }
    }
}
