//! The event verbs, as methods that add operators to a [`LogicalPlan`]. Each sorts once, by key and time.

use std::time::Duration;

use super::logical::{EventWindow, LogicalPlan};
use super::window::{EventRules, Frame, FrameBound, FrameUnit, MAX_FUNNEL_STEPS, WindowFunction};
use crate::choice::{Choice, Choices};
use crate::expr::sort_key::Collation;
use crate::expr::{Aggregate, AggregateFunction, Expr, Function, Literal, NamedExpr};
use crate::format::Column;
use crate::types::Number;
use crate::{Result, refuse};

/// The names of hidden columns, which no file's column can have.
const SESSION_COLUMN: &str = "\0session";
const DEPTH_COLUMN: &str = "\0depth";

/// Identifies whose event a row is, and when it happened.
#[derive(Clone, Debug)]
pub struct EventColumns {
    pub keys: Vec<NamedExpr>,
    pub time: Expr,
}

/// The length of the periods of [`LogicalPlan::retention`]. A week starts on Monday.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    Day,
    Week,
    Month,
}

impl Choices for Period {
    const CHOICES: &'static [Choice<Period>] = &[
        Choice::new(Period::Day, &["day"]),
        Choice::new(Period::Week, &["week"]),
        Choice::new(Period::Month, &["month"]),
    ];
}

impl Period {
    pub fn name(self) -> &'static str {
        match self {
            Period::Day => "day",
            Period::Week => "week",
            Period::Month => "month",
        }
    }
}

fn refer_to(name: &str) -> Expr {
    Expr::Column(Column::Named(name.to_owned()))
}

fn create_item(name: &str, expr: Expr) -> NamedExpr {
    NamedExpr { name: name.to_owned(), has_alias: true, expr, descending: false }
}

fn create_integer(integer: i64) -> Expr {
    Expr::Literal(Literal::Number(Number::Small(integer, 0)))
}

fn call_aggregate(function: AggregateFunction, argument: Option<Expr>) -> Expr {
    Expr::Aggregate(Box::new(Aggregate::new(function, argument)))
}

/// Returns the aggregate that counts the rows in which the column `name` is at least `min_value`.
fn count_at_least(name: &str, min_value: i64) -> Expr {
    let condition = Expr::Call(Function::GreaterOrEqual, vec![refer_to(name), create_integer(min_value)]);
    let marker = Expr::Call(Function::Case, vec![condition, create_integer(1), Expr::Literal(Literal::Null)]);
    call_aggregate(AggregateFunction::Count, Some(marker))
}

impl EventColumns {
    /// Returns a window by key and time, without functions.
    fn create_window(&self, rules: EventRules) -> Result<EventWindow> {
        let keys: Vec<_> = self.keys.iter().map(|key| key.expr.clone()).collect();
        if keys.contains(&Expr::Star) {
            refuse!("* cannot be used as a key; name the columns");
        }
        Ok(EventWindow { keys, time: self.time.clone(), collation: Collation::Time, rules, columns: Vec::new() })
    }
}

const ONE_ROW_PER_KEY: EventRules = EventRules { session_gap: None, retains_only_first_rows: true };

impl LogicalPlan {
    fn add_event_window(self, spec: EventWindow) -> LogicalPlan {
        LogicalPlan::EventWindow { input: Box::new(self), spec: Box::new(spec) }
    }

    fn number_sessions(self, events: &EventColumns, gap: Duration) -> Result<LogicalPlan> {
        let mut window = events.create_window(EventRules { session_gap: Some(gap), ..EventRules::default() })?;
        window.columns.push((SESSION_COLUMN.into(), WindowFunction::SessionNumber, Frame::WHOLE_PARTITION));
        Ok(self.add_event_window(window))
    }

    /// One row for each session: the keys, `session`, `start`, `end`, `events` and `aggregates`, which see the rows in
    /// time order. A gap longer than `gap` starts a session.
    pub fn sessions(self, events: &EventColumns, gap: Duration, aggregates: Vec<NamedExpr>) -> Result<LogicalPlan> {
        let keys = [&events.keys[..], &[create_item("session", refer_to(SESSION_COLUMN))]].concat();
        let select_time = |function| call_aggregate(function, Some(refer_to(EventWindow::TIME_COLUMN)));
        let mut columns = vec![
            create_item("start", select_time(AggregateFunction::First)),
            create_item("end", select_time(AggregateFunction::Last)),
            create_item("events", call_aggregate(AggregateFunction::Count, None)),
        ];
        columns.extend(aggregates);
        Ok(self.number_sessions(events, gap)?.group(keys, columns))
    }

    /// Like [`LogicalPlan::sessions`], but gives each input row with its `session`.
    pub fn session_rows(self, events: &EventColumns, gap: Duration) -> Result<LogicalPlan> {
        let columns = vec![create_item("*", Expr::Star), create_item("session", refer_to(SESSION_COLUMN))];
        Ok(self.number_sessions(events, gap)?.select(columns))
    }

    /// `step` and `users`: for each k, the number of keys with rows that match the first k `steps` in order, the last at
    /// most `within` after the first.
    pub fn funnel(self, events: &EventColumns, steps: Vec<Expr>, within: Duration) -> Result<LogicalPlan> {
        if !(1..=MAX_FUNNEL_STEPS).contains(&steps.len()) {
            refuse!("a funnel has 1 to {MAX_FUNNEL_STEPS} steps, and this one has {}", steps.len());
        }
        let count_users = |step| create_item(&format!("step_{step}"), count_at_least(DEPTH_COLUMN, step));
        let counts = (1..=steps.len() as i64).map(count_users).collect();
        let mut window = events.create_window(ONE_ROW_PER_KEY)?;
        window.columns.push((
            DEPTH_COLUMN.into(),
            WindowFunction::FunnelDepth { steps, within },
            Frame::WHOLE_PARTITION,
        ));
        let input = Box::new(self.add_event_window(window).group(Vec::new(), counts));
        Ok(LogicalPlan::Unpivot { input, names: ["step", "users"].map(String::from) })
    }

    /// One row for each `cohort`, which is a key's first period: its `users`, and how many of them have a row exactly so
    /// many periods later, for each of `offsets`.
    pub fn retention(self, events: &EventColumns, period: Period, offsets: &[u32]) -> Result<LogicalPlan> {
        let extract = |function| Expr::Call(function, vec![events.time.clone()]);
        let truncated_time = Expr::Call(
            Function::DateTrunc,
            vec![Expr::Literal(Literal::Text(period.name().into())), events.time.clone()],
        );
        let first_day = Expr::Call(Function::Date, vec![truncated_time]);
        // The order key counts days or months. `period_len` is in the same unit.
        let (order_key, period_len, cohort) = match period {
            Period::Day => (extract(Function::Date), 1, refer_to(EventWindow::TIME_COLUMN)),
            Period::Week => (first_day, 7, refer_to(EventWindow::TIME_COLUMN)),
            Period::Month => {
                let months = Expr::Call(Function::Multiply, vec![extract(Function::Year), create_integer(12)]);
                (Expr::Call(Function::Add, vec![months, extract(Function::Month)]), 1, first_day)
            }
        };
        let mut window =
            EventWindow { time: order_key, collation: Collation::Mixed, ..events.create_window(ONE_ROW_PER_KEY)? };
        let mut columns = vec![create_item("users", call_aggregate(AggregateFunction::Count, None))];
        for &offset in offsets {
            let name = format!("{}_{offset}", period.name());
            if columns.iter().any(|column| column.name == name) {
                refuse!("the offset {offset} is given twice");
            }
            let (hidden_name, bound) =
                (format!("\0{name}"), FrameBound::Number(Number::Small(period_len * i64::from(offset), 0)));
            columns.push(create_item(&name, count_at_least(&hidden_name, 1)));
            let row_count = WindowFunction::Aggregate(Aggregate::new(AggregateFunction::Count, None));
            window.columns.push((
                hidden_name,
                row_count,
                Frame { unit: FrameUnit::Range, start: bound.clone(), end: bound },
            ));
        }
        Ok(self.add_event_window(window).group(vec![create_item("cohort", cohort)], columns))
    }

    /// One row for each column: `column`, `type`, `rows`, `missing`, `distinct`, `min` and `max`.
    pub fn describe(self) -> LogicalPlan {
        LogicalPlan::Describe { input: Box::new(self) }
    }
}
