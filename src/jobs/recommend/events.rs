//! The input rows, sorted by user and item. Duplicate rows become adjacent and are counted once.

use std::ops::Range;

use crate::Result;
use crate::jobs::graph::GraphQuery;
use crate::jobs::graph::{EdgeSet, EndpointEvaluator, IdDomains, IdTable};
use mapfold_core::block::{Block, Cell};
use mapfold_core::buffer::Buffer;
use mapfold_core::executor::Job;
use mapfold_core::expr::{Expr, describe_non_number, parse_number, store_number};
use mapfold_core::hash::KeyTable;
use mapfold_core::io::output::Output;
use mapfold_core::message::{format_suggestion, quote_value};
use mapfold_core::operators::build_pipeline;
use mapfold_core::plan::{ColumnId, PreparedPlan};
use mapfold_core::spill::{Merge, Shuffle};
use mapfold_core::types::number::{self, DecimalMark};
use mapfold_core::types::{Number, key};

/// The amount that a row adds to its user's rating of its item.
pub enum Weight {
    One,
    Rating(Expr),
    /// The action column, and the weight of each action. Action names are unique.
    Action(Expr, Vec<(String, Number)>),
}

/// The shuffled events. Key: the user key, the item key, the weight as text, a zero byte and the row's contents. Value:
/// the length of the item key.
pub struct SortedEvents(Shuffle);

/// A compiled [`Weight`].
struct WeightEvaluator<'a> {
    weight: &'a Weight,
    column: Option<(ColumnId, String)>,
    actions: KeyTable,
}

impl WeightEvaluator<'_> {
    /// Overwrites `weights` with each row's weight, as text with a decimal point. Rejects rows without a valid weight.
    fn evaluate(&self, job: &Job, block: &mut Block, weights: &mut Vec<Cell>) {
        let Some((column, label)) = &self.column else {
            let one = block.materialize_span(Cell::from_count(1));
            weights.clear();
            return weights.resize(block.row_count(), one);
        };
        weights.clone_from(&block.columns[*column]);
        let format_weight = |block: &mut Block, number| {
            let cell = store_number(block, number);
            block.materialize_span(cell)
        };
        if let Weight::Action(_, action_weights) = self.weight {
            let mut action_indexes = Vec::new();
            weights.iter_mut().for_each(|action| *action = block.materialize_span(*action));
            self.actions.find(&block.text, weights, &mut action_indexes);
            let weight_cells: Vec<_> =
                action_weights.iter().map(|(_, weight)| format_weight(block, weight.clone())).collect();
            for (row, (cell, number)) in weights.iter_mut().zip(action_indexes).enumerate() {
                match weight_cells.get(number as usize) {
                    Some(&weight) => *cell = weight,
                    None => block.reject_row(row, format_unknown_action(label, block.get_bytes(*cell), action_weights)),
                }
            }
            return;
        }
        for (row, cell) in weights.iter_mut().enumerate() {
            // A float is converted to the exact value of its shortest decimal representation.
            let to_exact = |rating: Number| match rating {
                Number::Float(_) => rating.to_big_decimal().map(Number::from),
                to_exact => Some(to_exact),
            };
            match parse_number(*cell, &block.text, job.parse_options()).and_then(to_exact) {
                Some(rating) => *cell = format_weight(block, rating),
                None => block.reject_row(row, describe_non_number(label, *cell, &block.text)),
            }
        }
    }
}

#[cold]
fn format_unknown_action(label: &str, action: &[u8], action_weights: &[(String, Number)]) -> String {
    let names: Vec<_> = action_weights.iter().map(|(name, _)| name.as_str()).collect();
    let hint = format_suggestion(&String::from_utf8_lossy(action), &names);
    format!("{label} holds {}, an action that --weights does not name; {hint}", quote_value(action))
}

impl SortedEvents {
    /// Runs the stage that reads the input. Returns the sorted events and the user-to-item edges.
    pub fn read(
        job: &Job,
        query: &GraphQuery,
        endpoints: &[Expr; 2],
        weight: &Weight,
    ) -> Result<(Output, SortedEvents, EdgeSet)> {
        let (column, mut actions) = (weight.column(), KeyTable::default());
        let mut table = query.bind_table(job, endpoints.iter().chain(column))?;
        let column = column.map(|expr| table.add_column(expr).map(|id| (id, expr.format_label()))).transpose()?;
        let (endpoints, row_columns) = (EndpointEvaluator::bind(&mut table, endpoints)?, table.add_row_bytes()?);
        let output =
            query.open_output(job, &["user", "item", "score"], &table.derive_text_inferences(endpoints.columns))?;
        let used_columns = endpoints.columns.iter().chain(&row_columns).chain(column.as_ref().map(|(id, _)| id));
        let pipeline = build_pipeline(job, &PreparedPlan::new(job, table, used_columns.copied().collect())?)?;
        if let Weight::Action(_, action_weights) = weight {
            for (name, _) in action_weights {
                actions.intern(&name.clone().into_bytes().into(), &[Cell::text(0, name.len())], &mut Vec::new());
            }
        }
        let (evaluator, events, edges) =
            (WeightEvaluator { weight, column, actions }, job.create_shuffle(), EdgeSet::new(job, IdDomains::Two));
        pipeline.run(job, "encode the ids, and sort by user", |task| {
            let memory = job.task_memory() / 2;
            let (mut collector, mut sorter) =
                (edges.create_collector(job, memory), events.create_sorter(memory.min(16 << 20)));
            let (mut ids, mut weights) = (Default::default(), Vec::new());
            task.for_each_block(|block, context| {
                context.compute_without_rejected_rows(block, |block| {
                    endpoints.evaluate(block, &mut ids);
                    evaluator.evaluate(job, block, &mut weights);
                })?;
                let (text, mut scratch) = (&block.text, [0; 40]);
                let push_id = |id: Cell, out: &mut Buffer| {
                    let start = out.len();
                    key::push_identity(&text.padded()[id.start()..], id.len(), job.parse_options(), out);
                    out.len() - start
                };
                for row_index in 0..block.row_count() {
                    let item_len = std::cell::Cell::new(0);
                    let write_key = |out: &mut Buffer| {
                        let user_len = push_id(ids[0][row_index], out);
                        item_len.set(push_id(ids[1][row_index], out) as u32);
                        out.append_padded(&text.padded()[weights[row_index].start()..], weights[row_index].len());
                        out.push(0);
                        for part in row_columns.iter().map(|&id| block.columns[id][row_index]) {
                            let bytes = part.format_value(text, &mut scratch);
                            out.append(&(bytes.len() as u32).to_le_bytes());
                            out.append(bytes);
                        }
                        user_len
                    };
                    sorter.emit(write_key, |out| out.append(&item_len.get().to_le_bytes()))?;
                }
                collector.add_edges(block, &ids[0], &ids[1])
            })?;
            sorter.finish()?;
            collector.finish()
        })?;
        Ok((output, SortedEvents(events), edges))
    }

    /// Returns a reader over the events of `users`.
    pub fn open_reader(&self, job: &Job, ids: &IdTable, users: Range<u32>) -> Result<RatingReader> {
        let encode_key = |user: u32| {
            let (mut encode_key, (padded, len)) = (Buffer::default(), ids.get_padded(user));
            key::push_identity(padded, len, job.parse_options(), &mut encode_key);
            encode_key
        };
        let upper = ((users.end as usize) < ids.id_count()).then(|| encode_key(users.end));
        Ok(RatingReader {
            merge: self.0.merge_range(&encode_key(users.start), upper.as_deref())?,
            previous_key: Vec::new(),
        })
    }
}

impl Weight {
    fn column(&self) -> Option<&Expr> {
        match self {
            Weight::One => None,
            Weight::Rating(column) | Weight::Action(column, _) => Some(column),
        }
    }
}

pub struct RatingReader {
    merge: Merge,
    /// The previous event's key, without the user prefix.
    previous_key: Vec<u8>,
}

impl RatingReader {
    /// Overwrites `ratings` with the next user's ratings, in item order.
    pub fn next_ratings(&mut self, ratings: &mut Vec<Number>) -> Result<()> {
        ratings.clear();
        self.previous_key.clear();
        self.merge.next_group()?;
        while let Some(record) = self.merge.next_in_group()? {
            let event = record.subkey();
            if event == self.previous_key {
                continue;
            }
            let (item, rest) = event.split_at(u32::from_le(bytemuck::pod_read_unaligned(record.value())) as usize);
            let len = rest.iter().take_while(|&&byte| byte != 0).count();
            let Some(weight) = number::parse_padded(rest, len, DecimalMark::Point) else {
                crate::fail!("the rating {} has too many digits", quote_value(&rest[..len]));
            };
            match ratings.last_mut().filter(|_| self.previous_key.starts_with(item)) {
                Some(rating) => *rating = rating.add(&weight),
                None => ratings.push(weight),
            }
            event.clone_into(&mut self.previous_key);
        }
        Ok(())
    }
}
