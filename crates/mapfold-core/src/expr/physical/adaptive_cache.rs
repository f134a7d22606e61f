//! Decides when an expression of one column uses a [`ResultCache`].
//!
//! That depends on the cost of the expression and on how often values repeat, so each thread times both methods and
//! uses the faster. Results do not depend on the choice.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use super::result_cache::{RESERVED_SIZE, ResultCache};
use super::{EvalContext, Node, Operation};
use crate::block::Cell;
use crate::expr::Function;
use crate::runtime::memory::{CachePool, Reservation};
use crate::sync::lock;

/// A smaller selection is neither cached nor timed.
const MIN_ROW_COUNT: usize = 64;
/// The rows that are timed without a cache before the first trial of one.
const INITIAL_ROW_COUNT: usize = 8 << 10;
/// The rows between comparisons of the two methods.
const TRIAL_ROW_COUNT: usize = 128 << 10;
/// After each failed trial, this many times as many rows precede the next.
const BACKOFF_FACTOR: usize = 8;
/// No cache is faster than this, in nanoseconds per row.
const MIN_CACHED_COST: f64 = 3.0;

/// The caches of all threads for one expression.
pub(super) struct AdaptiveCache {
    column: usize,
    idle_states: Mutex<Vec<(ThreadId, ThreadState)>>,
}

#[derive(Default)]
struct Timing {
    row_count: usize,
    elapsed: Duration,
}

impl Timing {
    /// Returns the nanoseconds per row.
    fn compute_cost(&self) -> f64 {
        self.elapsed.as_nanos() as f64 / self.row_count as f64
    }
}

#[derive(Default)]
struct ThreadState {
    cache: Option<Box<(ResultCache, Reservation)>>,
    /// Covers the rows since the last decision.
    timing: Timing,
    /// The nanoseconds per row of the fastest block in the latest period without a cache. The first blocks are slower.
    uncached_cost: Option<f64>,
    failed_trial_count: u32,
}

/// Gives an [`AdaptiveCache`] to each largest subexpression of `node` that reads exactly one column.
pub(super) fn insert_caches(node: &mut Node) {
    match (&node.operation, find_column_use(node)) {
        (Operation::Column(_), _) | (_, ColumnUse::None) => {}
        // A filter evaluates each operand of `and` on its own.
        (Operation::Logic(Function::And), _) | (_, ColumnUse::Several) => {
            node.inputs.iter_mut().for_each(insert_caches)
        }
        (_, ColumnUse::One(column)) => {
            node.wrap(Operation::Cached(Arc::new(AdaptiveCache { column, idle_states: Mutex::default() })))
        }
    }
}

/// The distinct columns that an expression reads.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ColumnUse {
    None,
    One(usize),
    Several,
}

fn find_column_use(node: &Node) -> ColumnUse {
    if let Operation::Column(index) = node.operation {
        return ColumnUse::One(index);
    }
    let mut uses = node.inputs.iter().map(find_column_use).filter(|&column_use| column_use != ColumnUse::None);
    let first_use = uses.next().unwrap_or(ColumnUse::None);
    if uses.all(|column_use| column_use == first_use) { first_use } else { ColumnUse::Several }
}

impl AdaptiveCache {
    #[inline(never)]
    pub fn eval(&self, node: &Node, context: &mut EvalContext) -> Vec<Cell> {
        if context.rows.len() < MIN_ROW_COUNT {
            return context.eval(node);
        }
        let thread_id = thread::current().id();
        let own_state = lock(&self.idle_states).extract_if(.., |(owner, _)| *owner == thread_id).next();
        let (mut state, start_time) = (own_state.map(|(_, state)| state).unwrap_or_default(), Instant::now());
        let cached_cells = state.cache.as_mut().and_then(|cache| cache.0.eval(node, self.column, context));
        let is_full = state.cache.is_some() && cached_cells.is_none();
        let cells = cached_cells.unwrap_or_else(|| context.eval(node));
        state.add_timing(Timing { row_count: cells.len(), elapsed: start_time.elapsed() }, is_full);
        lock(&self.idle_states).push((thread_id, state));
        cells
    }
}

impl ThreadState {
    /// Adds the `timing` of one block, and selects the method for the next. `is_full` is set if the cache refused it.
    fn add_timing(&mut self, timing: Timing, is_full: bool) {
        if self.cache.is_none() {
            self.uncached_cost = Some(timing.compute_cost().min(self.uncached_cost.unwrap_or(f64::INFINITY)));
        }
        self.timing.row_count += timing.row_count;
        self.timing.elapsed += timing.elapsed;
        let decision_row_count = match self.cache {
            Some(_) => TRIAL_ROW_COUNT,
            None if self.failed_trial_count == 0 => INITIAL_ROW_COUNT,
            None => TRIAL_ROW_COUNT.saturating_mul(BACKOFF_FACTOR.saturating_pow(self.failed_trial_count)),
        };
        if self.timing.row_count < decision_row_count && !is_full {
            return;
        }
        let (cost, uncached_cost) =
            (std::mem::take(&mut self.timing).compute_cost(), self.uncached_cost.unwrap_or(0.0));
        match &mut self.cache {
            None => {
                let reservation =
                    (uncached_cost > MIN_CACHED_COST).then(|| CachePool::reserve(RESERVED_SIZE)).flatten();
                self.cache = reservation.map(|reservation| Box::new((ResultCache::default(), reservation)));
            }
            Some(_) if cost > uncached_cost => self.cache = None,
            Some(cache) => {
                if is_full {
                    cache.0 = ResultCache::default();
                }
                self.failed_trial_count = 0;
            }
        }
        if self.cache.is_none() {
            (self.failed_trial_count, self.uncached_cost) = (self.failed_trial_count + 1, None);
        }
    }
}

impl fmt::Debug for AdaptiveCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cache of column {}", self.column)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::executor::{Job, Settings};

    /// Adds each (row count, nanoseconds per row) of `timings`, and returns whether a cache follows it.
    fn simulate_timings(memory: usize, timings: &[(usize, u64)]) -> Vec<bool> {
        let job = Job::new(Settings { memory: Some(memory), ..Settings::default() }).unwrap();
        let (_scope, mut state) = (job.scope().enter(), ThreadState::default());
        Vec::from_iter(timings.iter().map(|&(row_count, cost)| {
            state.add_timing(Timing { row_count, elapsed: Duration::from_nanos(cost * row_count as u64) }, false);
            state.cache.is_some()
        }))
    }

    #[test]
    fn cache_is_used_while_it_is_faster_and_fits_in_memory() {
        const TRIAL: usize = TRIAL_ROW_COUNT;
        let timings = [(100, 50), (INITIAL_ROW_COUNT, 50), (TRIAL, 5), (TRIAL, 60), (TRIAL, 50), (7 * TRIAL, 50)];
        assert_eq!(simulate_timings(1 << 30, &timings), [false, true, true, false, false, true]);
        assert_eq!(simulate_timings(8 << 20, &timings), [false; 6]);
        assert_eq!(simulate_timings(1 << 30, &[(100, 900), (INITIAL_ROW_COUNT, 1)]), [false; 2]);
    }
}
