//! The `min` or `max` of numeric text is a number, unless the text derives from a string column of a typed input.

use std::cell::LazyCell;

use super::text_lineage::TextLineage;
use crate::expr::{Aggregate, AggregateFunction};
use crate::format::TextInference;
use crate::plan::bound::{BoundPlan, Node};
use crate::plan::window::WindowFunction;

/// Sets [`Aggregate::keeps_text`] for each `min` and `max` of such strings in the root of `plan`. Its inputs and expressions
/// must be typed.
pub fn mark_string_extremes(plan: &mut BoundPlan) {
    let BoundPlan { node, inputs, .. } = plan;
    let lineage = LazyCell::new(|| TextLineage::trace(&inputs[0]));
    let mark_aggregate = |aggregate: &mut Aggregate| {
        aggregate.keeps_text |= matches!(aggregate.function, AggregateFunction::Min | AggregateFunction::Max)
            && aggregate.argument.as_ref().is_some_and(|argument| {
                argument.result_type() != aggregate.result_type()
                    && lineage.derive_inference(argument) == TextInference::Disabled
            });
    };
    match node {
        Node::Aggregate(node) => node.aggregates.iter_mut().for_each(|(_, aggregate)| mark_aggregate(aggregate)),
        Node::Window(window) => {
            for call in &mut window.calls {
                if let WindowFunction::Aggregate(aggregate) = &mut call.function {
                    mark_aggregate(aggregate);
                }
            }
        }
        _ => {}
    }
}
