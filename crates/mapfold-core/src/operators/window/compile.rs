//! Chooses the inputs, frames and evaluators of a window node. Functions share equal inputs and frames.

use super::batch::Evaluator;
use super::distinct::Distinct;
use super::extremes::{ExtremeSpec, SlidingExtreme};
use super::frames::FrameSpec;
use super::funnel::FunnelDepth;
use super::inputs::{Equality, Input, InputSpec};
use super::list::FrameList;
use super::mode::SlidingMode;
use super::navigation::{FrameValue, RowSelector, Shift, ShiftDefault};
use super::quantile::{QuantileSpec, SlidingQuantile};
use super::ranking::Ranking;
use super::sliding::{FrameLen, NonNullCount, Sliding, SlidingState};
use super::sums::SlidingMoments;
use crate::executor::Job;
use crate::expr::sort_key::Collation;
use crate::expr::{Aggregate, AggregateFunction, Expr, Literal, PhysicalExpr};
use crate::plan::bound::{WindowCall, WindowNode};
use crate::plan::window::{EventRules, Frame, FrameBound, FrameIndex, FrameUnit, WindowFunction};
use crate::plan::{ColumnId, RowOrder, SortKey};
use crate::types::key::ValueClass;
use crate::types::{ColumnType, ParseOptions};
use crate::{Result, refuse};

/// Creates a task's evaluator, each of whose arrays may use the given number of bytes.
type EvaluatorFactory = Box<dyn Fn(usize) -> Box<dyn Evaluator> + Send + Sync>;

pub(super) struct CompiledWindow {
    /// The number of columns in the blocks of the plan.
    pub width: usize,
    pub inputs: Vec<Input>,
    pub frames: Vec<FrameSpec>,
    pub calls: Vec<CompiledCall>,
    pub events: EventRules,
    /// The direction of the first order key.
    pub is_descending: bool,
    /// Whether a batch must know its peer groups.
    pub needs_peers: bool,
    /// Whether a batch must hold the first order key as a time.
    pub stores_times: bool,
    parse_options: ParseOptions,
    task_memory: usize,
}

pub(super) struct CompiledCall {
    pub id: ColumnId,
    pub frame_index: Option<usize>,
    pub create_evaluator: EvaluatorFactory,
}

impl CompiledWindow {
    pub fn new(job: &Job, node: &WindowNode, width: usize) -> Result<CompiledWindow> {
        let mut window = CompiledWindow {
            width,
            inputs: Vec::new(),
            frames: Vec::new(),
            calls: Vec::new(),
            events: node.events.unwrap_or_default(),
            is_descending: node.order.keys.first().is_some_and(|key| key.descending),
            needs_peers: false,
            stores_times: false,
            parse_options: job.parse_options().clone(),
            task_memory: job.task_memory(),
        };
        for call in &node.calls {
            let frame_index = call.function.reads_frame().then(|| window.add_frame(&call.frame, node)).transpose()?;
            let create_evaluator = window.compile_call(call)?;
            window.calls.push(CompiledCall { id: call.id, frame_index, create_evaluator });
        }
        Ok(window)
    }

    /// Returns true if the reducer decodes the first order key as a time.
    pub fn reads_times(&self) -> bool {
        self.stores_times || self.events.session_gap.is_some()
    }

    /// Returns an upper bound on the number of arrays that a task fills. An evaluator has at most two.
    pub fn count_arrays(&self) -> usize {
        usize::from(self.needs_peers) + usize::from(self.stores_times) + self.inputs.len() + 2 * self.calls.len()
    }

    fn add_input(&mut self, spec: InputSpec) -> Result<usize> {
        if let Some(index) = self.inputs.iter().position(|input| input.spec == spec) {
            return Ok(index);
        }
        self.inputs.push(Input::new(spec, self.width + self.inputs.len(), &self.parse_options)?);
        Ok(self.inputs.len() - 1)
    }

    fn add_frame(&mut self, frame: &Frame, node: &WindowNode) -> Result<usize> {
        let mut key_input = None;
        for bound in [&frame.start, &frame.end] {
            match bound {
                FrameBound::Unbounded => continue,
                FrameBound::Count(_) => self.needs_peers |= frame.unit != FrameUnit::Rows,
                FrameBound::Number(_) => {
                    let key = &node.order.keys[0].expr;
                    if matches!(key.result_type(), ColumnType::Text(ValueClass::Time | ValueClass::Clock)) {
                        let label = key.format_label();
                        refuse!(
                            "{label} holds times, so the offset of its `range` frame needs a unit: interval 3 days"
                        );
                    }
                    key_input = Some(self.add_input(InputSpec::RangeKeys(key.clone()))?)
                }
                FrameBound::Interval(_) => self.stores_times = true,
            }
            // The frame of a row with a null key is its peers. Events have no null keys.
            self.needs_peers |= frame.unit == FrameUnit::Range && node.events.is_none();
        }
        let spec = FrameSpec { frame: frame.clone(), key_input, is_descending: self.is_descending };
        let existing_index = self.frames.iter().position(|existing| *existing == spec);
        self.frames.extend(existing_index.is_none().then_some(spec));
        Ok(existing_index.unwrap_or(self.frames.len() - 1))
    }

    fn compile_call(&mut self, call: &WindowCall) -> Result<EvaluatorFactory> {
        let ranking = match &call.function {
            WindowFunction::RowNumber => Ranking::RowNumber,
            WindowFunction::Rank => Ranking::Rank,
            WindowFunction::DenseRank => Ranking::DenseRank,
            WindowFunction::PercentRank => Ranking::PercentRank,
            WindowFunction::CumeDist => Ranking::CumeDist,
            WindowFunction::SessionNumber => Ranking::SessionNumber,
            &WindowFunction::Ntile(bucket_count) => Ranking::Ntile(bucket_count),
            &WindowFunction::Shift { ref value, offset, ref default, ignores_nulls } => {
                let input = self.add_input(InputSpec::Values(value.clone()))?;
                let default = match default.as_ref().unwrap_or(&Expr::Literal(Literal::Null)) {
                    literal @ Expr::Literal(_) => {
                        ShiftDefault::Constant(PhysicalExpr::new(literal, &self.parse_options)?)
                    }
                    expr => ShiftDefault::Input(self.add_input(InputSpec::Values(expr.clone()))?),
                };
                return Ok(Box::new(move |memory| {
                    let selector = RowSelector::new(input, ignores_nulls, memory);
                    Box::new(Shift { selector, offset, default: default.clone() })
                }));
            }
            WindowFunction::FrameValue { value, index, ignores_nulls } => {
                return self.compile_frame_value(value, *index, *ignores_nulls);
            }
            WindowFunction::Aggregate(aggregate) => return self.compile_aggregate(aggregate, &call.frame),
            WindowFunction::FunnelDepth { steps, within } => {
                let (input, within_nanos) =
                    (self.add_input(InputSpec::ConditionBits(steps.clone()))?, within.as_nanos());
                self.stores_times = true;
                return Ok(Box::new(move |_| Box::new(FunnelDepth { input, within_nanos: within_nanos as i128 })));
            }
        };
        self.needs_peers |= ranking.needs_peers();
        Ok(Box::new(move |_| Box::new(ranking)))
    }

    fn compile_frame_value(
        &mut self,
        value: &Expr,
        index: FrameIndex,
        ignores_nulls: bool,
    ) -> Result<EvaluatorFactory> {
        let input = self.add_input(InputSpec::Values(value.clone()))?;
        Ok(Box::new(move |memory| {
            Box::new(FrameValue { selector: RowSelector::new(input, ignores_nulls, memory), index })
        }))
    }

    fn compile_aggregate(&mut self, aggregate: &Aggregate, frame: &Frame) -> Result<EvaluatorFactory> {
        use AggregateFunction as F;
        let Some(argument) = aggregate.argument.clone() else { return Ok(Box::new(|_| Box::new(FrameLen))) };
        let (argument_type, equality) = (argument.result_type(), aggregate.distinct.then(|| Equality::of(&argument)));
        let numeric_equality = equality.map(|_| Equality::Value);
        Ok(match aggregate.function.clone() {
            F::Count => {
                let input =
                    self.add_input(if aggregate.distinct { InputSpec::Values } else { InputSpec::Presence }(argument))?;
                create_sliding_factory(input, equality, move |_| NonNullCount { input, count: 0 })
            }
            function
            @ (F::Sum | F::UnroundedSum | F::Avg | F::Stddev | F::StddevPop | F::Variance | F::VariancePop) => {
                let input = self.add_input(InputSpec::Numbers(argument))?;
                create_sliding_factory(input, numeric_equality, move |_| SlidingMoments::new(input, function.clone()))
            }
            ref function @ (F::Quantile(ref fraction) | F::DiscreteQuantile(ref fraction)) => {
                let spec = QuantileSpec {
                    input: self.add_input(InputSpec::Numbers(argument))?,
                    fraction: fraction.clone(),
                    is_discrete: matches!(function, F::DiscreteQuantile(_)),
                    are_floats: argument_type == ColumnType::Double,
                };
                let share_count = 1 + usize::from(aggregate.distinct);
                create_sliding_factory(spec.input, numeric_equality, move |memory| {
                    SlidingQuantile::new(spec.clone(), memory / share_count)
                })
            }
            F::Mode => {
                // This order decides between equally frequent values, as it does for a group.
                let is_by_value =
                    argument_type.has_value_keys() || argument_type.value_class() == Some(ValueClass::Number);
                let equality = if is_by_value { Equality::of(&argument) } else { Equality::Bytes };
                let input = self.add_input(InputSpec::Values(argument))?;
                Box::new(move |memory| Sliding::create_evaluator(SlidingMode::new(input, equality, memory)))
            }
            F::First if aggregate.order_by.is_empty() => {
                self.compile_frame_value(&argument, FrameIndex::FromStart(0), true)?
            }
            F::Last if aggregate.order_by.is_empty() => self.compile_frame_value(&argument, FrameIndex::Last, true)?,
            function @ (F::Min | F::Max | F::First | F::Last) => {
                let is_converted = matches!(function, F::Min | F::Max) && !aggregate.keeps_text;
                let values = if is_converted { InputSpec::OrderedValues } else { InputSpec::Values }(argument);
                let spec = ExtremeSpec {
                    value_input: self.add_input(values)?,
                    key_input: self.add_input(InputSpec::SortKeys(create_order(aggregate)))?,
                    prefers_later_rows: function == F::Last,
                    is_cumulative: frame.start == FrameBound::Unbounded,
                    is_numeric: is_converted && argument_type.value_class() == Some(ValueClass::Number),
                };
                Box::new(move |memory| Sliding::create_evaluator(SlidingExtreme::new(spec, memory)))
            }
            F::List => {
                let keys = (!aggregate.order_by.is_empty()).then(|| InputSpec::SortKeys(create_order(aggregate)));
                let list = FrameList {
                    value_input: self.add_input(InputSpec::Values(argument))?,
                    key_input: keys.map(|keys| self.add_input(keys)).transpose()?,
                    equality,
                    max_frame_len: match *frame {
                        Frame {
                            unit: FrameUnit::Rows,
                            start: FrameBound::Count(start),
                            end: FrameBound::Count(end),
                        } => end.abs_diff(start).saturating_add(1) as usize,
                        _ => usize::MAX,
                    },
                    memory: (self.task_memory / 4).max(1 << 20),
                };
                Box::new(move |_| Box::new(list))
            }
        })
    }
}

/// Returns the factory of a sliding aggregate. If `equality` is set, it sees only the distinct values of `input`.
fn create_sliding_factory<State: SlidingState + 'static>(
    input: usize,
    equality: Option<Equality>,
    create_state: impl Fn(usize) -> State + Send + Sync + 'static,
) -> EvaluatorFactory {
    Box::new(move |memory| match equality {
        Some(equality) => Sliding::create_evaluator(Distinct::new(create_state(memory), input, equality, memory)),
        None => Sliding::create_evaluator(create_state(memory)),
    })
}

/// Returns the order whose first row `aggregate` selects, or in which it lists rows.
fn create_order(aggregate: &Aggregate) -> RowOrder {
    use AggregateFunction::{Last, Max, Min};
    let create_key =
        |expr: &Expr, collation, descending| SortKey { expr: expr.clone(), collation, descending, nulls_first: None };
    let keys = match (&aggregate.function, &aggregate.argument) {
        (function @ (Min | Max), Some(value)) => vec![create_key(value, Collation::SingleType, *function == Max)],
        (function, _) => Vec::from_iter(
            aggregate
                .order_by
                .iter()
                .map(|item| create_key(&item.expr, Collation::Mixed, item.descending != (*function == Last))),
        ),
    };
    RowOrder { keys, nulls_last: true, reverse_position: false }
}
