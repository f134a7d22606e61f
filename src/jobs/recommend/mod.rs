//! Item-based collaborative filtering: each user's top items, scored by the sum of rating × similarity over the items
//! that the user rated.
//!
//! One stage sorts the events by user and collects the user-item edges. Another scores one user at a time, so neither
//! the item-item matrix nor the full score matrix is materialized. The output is ordered by user; ties in score go to
//! the smaller item id.

mod accumulator;
mod events;
mod model;
mod pruning;
mod score;
mod score_type;

use std::num::NonZeroUsize;

use events::SortedEvents;
pub use events::Weight;
use model::CooccurrenceModel;
use pruning::PrunedItems;
use score::Scorer;

use super::graph::{plan_morsels, split_in_parallel};
use super::row_buffer::RowBuffer;
use crate::Result;
use crate::jobs::graph::GraphQuery;
use mapfold_core::choice::{Choice, Choices};
use mapfold_core::executor::{IndexSource, Job};
use mapfold_core::expr::{Expr, store_number};
use mapfold_core::sync::LazyResult;

/// The target cost of a morsel, in accumulator additions.
const MORSEL_COST: u64 = 16 << 20;
/// The cost of writing one row, chosen so that a morsel's rows fit in the output's reorder buffer.
const ROW_COST: u64 = MORSEL_COST >> 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Similarity {
    Count,
    Cosine,
    Jaccard,
}

impl Choices for Similarity {
    const CHOICES: &'static [Choice<Similarity>] = &[
        Choice::new(Similarity::Count, &["count"]).with_help("The number of users who interacted with both items"),
        Choice::new(Similarity::Cosine, &["cosine"])
            .with_help("That number, divided by the square root of the product of the two items' user counts"),
        Choice::new(Similarity::Jaccard, &["jaccard"])
            .with_help("That number, divided by the number of users who interacted with either item"),
    ];
}

pub struct RecommendJob {
    /// The expressions for the user id and the item id.
    pub endpoints: [Expr; 2],
    pub weight: Weight,
    pub limit: NonZeroUsize,
    pub keep_seen: bool,
    pub similarity: Similarity,
}

impl RecommendJob {
    pub fn run(&self, job: &Job, query: &GraphQuery) -> Result<()> {
        let (output, events, edges) = SortedEvents::read(job, query, &self.endpoints, &self.weight)?;
        let model = LazyResult::new(|| CooccurrenceModel::load(job, &edges, self.limit));
        let morsels = plan_morsels(job, "build the users' items and their transpose", || {
            let (model, limit) = (model.get()?, self.limit.get());
            split_in_parallel(job, model.users().id_count(), MORSEL_COST, |user, scratch| {
                let items = model.read_user_items(user, scratch)?;
                let pruned = PrunedItems::select(model, items, limit).filter(|_| self.similarity == Similarity::Count);
                let cost = pruned.map_or_else(|| model.count_paths(items), |pruned| pruned.cost);
                Ok(cost + ROW_COST * cost.min(limit.min(model.items().id_count()) as u64))
            })
        })?;
        job.run_output_stage("score each user's items", &IndexSource(morsels.len()), &output, |task| {
            let (mut scorer, mut row_buffer) = (Scorer::default(), RowBuffer::default());
            let (mut ratings, mut scratch) = (Vec::new(), Vec::new());
            task.for_each_item(|morsel_index, context| {
                let (model, users) = (model.get()?, morsels[*morsel_index].clone());
                let mut events = events.open_reader(job, model.users(), users.clone())?;
                for user in users {
                    events.next_ratings(&mut ratings)?;
                    scorer.emit_top_items(
                        job,
                        self,
                        model,
                        model.read_user_items(user, &mut scratch)?,
                        &ratings,
                        &mut |item, score| {
                            let (user, item) = (
                                model.users().store_in_block(user, &mut row_buffer.block),
                                model.items().store_in_block(item, &mut row_buffer.block),
                            );
                            let score = store_number(&mut row_buffer.block, score);
                            row_buffer.push([user, item, score], context)
                        },
                    )?;
                }
                row_buffer.flush(context)
            })
        })?;
        output.commit(job)
    }
}
