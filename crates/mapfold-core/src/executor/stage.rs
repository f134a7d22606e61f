//! Stage execution: one closure runs as a task on every thread, over the morsels (units of work) of a source.
//!
//! Morsels are numbered in input order. After an error all earlier morsels are finished, and the stage returns the
//! error of the earliest one that fails. The error therefore does not depend on the thread count.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::context::TaskContext;
use super::job::Job;
use super::output::{OutputSink, ReorderBuffer, Writer};
use super::remote::{InputPartition, Stage};
use super::source::{MorselIndex, MorselQueue, Source};
use crate::runtime::staging::{decode, encode};
use crate::sync::lock;
use crate::unwind::catch_panic;
use crate::{Error, Result, parallel};

/// The state of one thread in a stage.
pub struct Task<'a, Item> {
    queue: &'a dyn MorselQueue<Item>,
    /// The index of the earliest morsel that has failed, or [`NO_FAILURE`].
    failed_morsel: &'a AtomicU64,
    morsel_index: MorselIndex,
    pub context: TaskContext<'a>,
}

/// The morsel index of a task that is between morsels. An error in any morsel takes precedence over its errors.
const NO_MORSEL: u64 = u64::MAX - 1;
const NO_FAILURE: u64 = u64::MAX;

impl<'a, Item: Default> Task<'a, Item> {
    /// Returns the index of the morsel that the task is processing, or on which it failed.
    pub(crate) fn get_morsel_index(&self) -> Option<u64> {
        self.morsel_index.get()
    }

    /// Claims morsels until none remain, and passes their items to `on_item`. Its output is written in source order.
    pub fn for_each_item(
        &mut self,
        mut on_item: impl FnMut(&mut Item, &mut TaskContext<'a>) -> Result<()>,
    ) -> Result<()> {
        let mut item = Item::default();
        let (morsel_index, context) = (&self.morsel_index, &mut self.context);
        loop {
            morsel_index.clear();
            let failed_morsel = self.failed_morsel.load(Relaxed);
            if failed_morsel != NO_FAILURE && morsel_index.get_range_end().is_none_or(|end| end > failed_morsel) {
                return Err(Error::Cancelled);
            }
            let claimed = self.queue.process_next_morsel(morsel_index, &mut item, &mut |item| {
                if let Some(writer) = &mut context.writer {
                    writer.begin_morsel(morsel_index.get_max_claimed());
                }
                context.job().check_cancelled()?;
                on_item(item, context)?;
                context.take_row_error()
            })?;
            if !claimed {
                morsel_index.clear();
                return Ok(());
            }
            if let Some(writer) = &mut context.writer {
                writer.end_morsel(morsel_index.get_max_claimed(), morsel_index.get_successor())?;
            }
        }
    }
}

impl Job {
    /// Runs a stage and returns each task's result, in unspecified order. The task count is also unspecified, and is
    /// zero under `--explain`.
    pub fn run_stage<S, R>(
        &self,
        name: &str,
        source: &S,
        body: impl Fn(&mut Task<S::Item>) -> Result<R> + Sync,
    ) -> Result<Vec<R>>
    where
        S: Source,
        R: Serialize + DeserializeOwned + Send,
    {
        self.dispatch_stage(name, source, None, &body)
    }

    /// Runs a stage whose tasks write rows to `output`, after the rows of any earlier stage.
    pub fn run_output_stage<S: Source>(
        &self,
        name: &str,
        source: &S,
        output: &dyn OutputSink,
        body: impl Fn(&mut Task<S::Item>) -> Result<()> + Sync,
    ) -> Result<()> {
        self.dispatch_stage(name, source, Some(output), &body).map(drop)
    }

    fn dispatch_stage<Item, R: Serialize + DeserializeOwned + Send>(
        &self,
        name: &str,
        source: &dyn Source<Item = Item>,
        output: Option<&dyn OutputSink>,
        body: &(dyn Fn(&mut Task<Item>) -> Result<R> + Sync),
    ) -> Result<Vec<R>>
    where
        Item: Default,
    {
        let _scope = self.scope().enter();
        crate::storage::run_pending_overwrite_checks()?;
        let stage_number = self.stage_count.fetch_add(1, Relaxed) + 1;
        if self.settings.explain {
            return self.write_explanation(&format!("stage {stage_number}: {name}")).map(|()| Vec::new());
        }
        let run_local = |queue: Box<dyn MorselQueue<Item> + '_>| {
            self.run_stage_locally((stage_number, name), &*queue, output, body)
        };
        let Some(remote) = self.remote_between_steps() else { return run_local(source.open(self)?) };
        let run_partition = |partition: &InputPartition| {
            run_local(source.open_partition(self, partition)?)?.iter().map(encode).collect()
        };
        let stage = Stage {
            name,
            output,
            plan_speculative_partitions: &|| source.plan_speculative_partitions(self),
            plan_partitions: &|| source.plan_partitions(self),
            run_partition: &run_partition,
        };
        let values = remote.run_stage(self, &stage)?;
        values.iter().map(|value| decode(value)).collect()
    }

    fn run_stage_locally<Item: Default, R: Send>(
        &self,
        (stage_number, name): (usize, &str),
        queue: &dyn MorselQueue<Item>,
        output: Option<&dyn OutputSink>,
        body: &(dyn Fn(&mut Task<Item>) -> Result<R> + Sync),
    ) -> Result<Vec<R>> {
        self.release_inactive_code();
        self.progress().begin_stage(name, queue.total_work());
        let reorder_buffer = output.map(|output| ReorderBuffer::new(self, output, stage_number));
        let failed_morsel = AtomicU64::new(NO_FAILURE);
        let results = Mutex::new(Vec::new());
        let first_error = Mutex::new(None::<(u64, Error)>);
        // Returns true if the thread must start another task.
        let run_task = || {
            let context = TaskContext::new(self, reorder_buffer.as_ref().map(Writer::new));
            let mut task = Task { queue, failed_morsel: &failed_morsel, morsel_index: MorselIndex::default(), context };
            let result = catch_panic(|| body(&mut task)).unwrap_or_else(|description| {
                Err(Error::Data(format!("a task of the stage \"{name}\" {description}")))
            });
            let morsel = task.morsel_index.get().unwrap_or(NO_MORSEL);
            match result.and_then(|result| task.context.finish().map(|()| result)) {
                Ok(result) => lock(&results).push(result),
                Err(error) => {
                    let mut first_error = lock(&first_error);
                    if first_error.as_ref().is_none_or(|(earliest, _)| morsel < *earliest) {
                        *first_error = Some((morsel, error));
                    }
                    failed_morsel.fetch_min(morsel, Relaxed);
                    reorder_buffer.iter().for_each(|buffer| buffer.abort(morsel));
                }
            }
            task.morsel_index.needs_new_task() && failed_morsel.load(Relaxed) == NO_FAILURE
        };
        parallel::run_on_threads(self.count_stage_threads().min(queue.max_tasks()), &|| while run_task() {});
        let first_error = lock(&first_error).take();
        first_error.map_or_else(|| Ok(std::mem::take(&mut *lock(&results))), |(_, error)| Err(error))
    }
}
