//! Window functions and their frames.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::expr::{Aggregate, AggregateFunction, Expr};
use crate::types::time::Interval;
use crate::types::{ColumnType, Number};

/// The maximum number of steps of a funnel. A row's matching steps are the bits of one inline integer.
pub const MAX_FUNNEL_STEPS: usize = 50;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum WindowFunction {
    RowNumber,
    Rank,
    DenseRank,
    PercentRank,
    CumeDist,
    /// The number of the row's bucket, of this many.
    Ntile(u64),
    /// `lead`, or `lag` if `offset` is negative. `default` applies where the partition has no such row.
    Shift {
        value: Expr,
        offset: i64,
        default: Option<Expr>,
        ignores_nulls: bool,
    },
    /// `first_value`, `last_value` or `nth_value`.
    FrameValue {
        value: Expr,
        index: FrameIndex,
        ignores_nulls: bool,
    },
    Aggregate(Aggregate),
    /// The number of the row's session among those of its key, from 1. See [`EventRules::session_gap`].
    SessionNumber,
    /// The largest k for which distinct rows of the partition match the first k `steps` in order, the last of them at
    /// most `within` after the first.
    FunnelDepth {
        steps: Vec<Expr>,
        within: Duration,
    },
}

/// Selects one row of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FrameIndex {
    /// The zero-based index from the frame's start.
    FromStart(u64),
    Last,
}

/// The rows of a partition on which a function is computed for the current row. Both bounds are inclusive.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Frame {
    pub unit: FrameUnit,
    pub start: FrameBound,
    pub end: FrameBound,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FrameUnit {
    Rows,
    /// Peer groups, which are the runs of rows with equal order keys.
    Groups,
    /// Differences of the order key.
    Range,
}

/// A bound relative to the current row. A negative offset precedes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FrameBound {
    Unbounded,
    /// A count of rows or of peer groups. In a range frame it is 0, for the current row's peers.
    Count(i64),
    /// An offset of a numeric order key, or a number of days for a date.
    Number(Number),
    Interval(Interval),
}

/// How the event verbs read their rows. The window's only order key is the time, and rows with a null key or time are
/// skipped and counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EventRules {
    /// If set, a longer gap between consecutive rows starts a new partition, which is a session.
    pub session_gap: Option<Duration>,
    /// Whether the result has only the first row of each partition.
    pub retains_only_first_rows: bool,
}

impl Frame {
    pub const WHOLE_PARTITION: Frame =
        Frame { unit: FrameUnit::Rows, start: FrameBound::Unbounded, end: FrameBound::Unbounded };
    /// SQL's default: from the start of the partition to the current row's last peer.
    pub const DEFAULT: Frame =
        Frame { unit: FrameUnit::Range, start: FrameBound::Unbounded, end: FrameBound::Count(0) };

    pub(super) const KEY_COUNT_MESSAGE: &str = "a `range` frame with an offset needs exactly one `order by` expression";

    /// Returns true if a bound is an offset of the order key, of which there must then be exactly one.
    pub(super) fn has_key_offset(&self) -> bool {
        [&self.start, &self.end].iter().any(|bound| matches!(bound, FrameBound::Number(_) | FrameBound::Interval(_)))
    }

    pub(super) fn has_interval(&self) -> bool {
        [&self.start, &self.end].iter().any(|bound| matches!(bound, FrameBound::Interval(_)))
    }
}

/// Lists the expressions of a [`WindowFunction`] through shared or mutable references.
macro_rules! collect_function_exprs {
    ($function:expr, $iter:ident $(, $mutability:tt)?) => {
        match $function {
            WindowFunction::Shift { value, default, .. } => std::iter::once(value).chain(default).collect(),
            WindowFunction::FrameValue { value, .. } => vec![value],
            WindowFunction::Aggregate(Aggregate { argument, order_by, .. }) => {
                argument.$iter().chain(order_by.$iter().map(|item| &$($mutability)? item.expr)).collect()
            }
            WindowFunction::FunnelDepth { steps, .. } => steps.$iter().collect(),
            _ => Vec::new(),
        }
    };
}

impl WindowFunction {
    pub fn collect_exprs(&self) -> Vec<&Expr> {
        collect_function_exprs!(self, iter)
    }

    pub fn collect_exprs_mut(&mut self) -> Vec<&mut Expr> {
        collect_function_exprs!(self, iter_mut, mut)
    }

    pub fn reads_frame(&self) -> bool {
        matches!(self, WindowFunction::FrameValue { .. } | WindowFunction::Aggregate(_))
    }

    /// Returns true if the result for a frame does not depend on the order of its rows.
    pub fn is_commutative(&self) -> bool {
        use AggregateFunction as F;
        let WindowFunction::Aggregate(aggregate) = self else { return false };
        !matches!(aggregate.function, F::First | F::Last | F::List)
    }

    /// Returns the expression whose values the function selects, if it computes no new ones.
    pub fn get_selected_values(&self) -> Option<&Expr> {
        use AggregateFunction::{First, Last, Max, Min, Mode};
        match self {
            WindowFunction::Shift { value, .. } | WindowFunction::FrameValue { value, .. } => Some(value),
            WindowFunction::Aggregate(Aggregate { function: Min | Max | First | Last | Mode, argument, .. }) => {
                argument.as_ref()
            }
            _ => None,
        }
    }

    pub fn result_type(&self) -> ColumnType {
        match self {
            WindowFunction::Shift { value, default: Some(default), .. } => {
                value.result_type().unify(default.result_type()).unwrap_or(value.result_type())
            }
            WindowFunction::Shift { value, .. } | WindowFunction::FrameValue { value, .. } => value.result_type(),
            WindowFunction::Aggregate(aggregate) => aggregate.result_type(),
            WindowFunction::PercentRank | WindowFunction::CumeDist => ColumnType::Double,
            _ => ColumnType::Decimal,
        }
    }
}

impl fmt::Display for WindowFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let format_null_treatment = |ignores_nulls: &bool| if *ignores_nulls { " ignore nulls" } else { "" };
        match self {
            WindowFunction::RowNumber => f.write_str("row_number()"),
            WindowFunction::Rank => f.write_str("rank()"),
            WindowFunction::DenseRank => f.write_str("dense_rank()"),
            WindowFunction::PercentRank => f.write_str("percent_rank()"),
            WindowFunction::CumeDist => f.write_str("cume_dist()"),
            WindowFunction::Ntile(bucket_count) => write!(f, "ntile({bucket_count})"),
            WindowFunction::Shift { value, offset, default, ignores_nulls } => {
                let name = if *offset < 0 { "lag" } else { "lead" };
                let default = default.as_ref().map(|default| format!(", {default}")).unwrap_or_default();
                write!(f, "{name}({value}, {}{default}{})", offset.unsigned_abs(), format_null_treatment(ignores_nulls))
            }
            WindowFunction::FrameValue { value, index, ignores_nulls } => {
                let nulls = format_null_treatment(ignores_nulls);
                match index {
                    FrameIndex::FromStart(0) => write!(f, "first_value({value}{nulls})"),
                    FrameIndex::FromStart(index) => write!(f, "nth_value({value}, {}{nulls})", index + 1),
                    FrameIndex::Last => write!(f, "last_value({value}{nulls})"),
                }
            }
            WindowFunction::Aggregate(aggregate) => Expr::Aggregate(Box::new(aggregate.clone())).fmt(f),
            WindowFunction::SessionNumber => f.write_str("the session number"),
            WindowFunction::FunnelDepth { steps, .. } => write!(f, "the depth in a funnel of {} steps", steps.len()),
        }
    }
}
