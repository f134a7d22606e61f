//! The resources and state that all stages of a job share. Nothing here runs a stage.

use std::io::Write;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::budget::{DEFAULT_THREAD_MEMORY, MemoryBudget};
use super::memory::{Pool, Reservation};
use super::metrics::{Counters, Progress};
use super::position::{FileRegistry, MAX_MORSELS, RowLocation, first_position};
use super::provisional_lines::SplitLines;
use super::settings::Settings;
use super::system::{self, AddressSpace};
use crate::error::IoContext;
use crate::format::InputMemory;
use crate::message::escape_for_display;
use crate::scope::JobScope;
use crate::storage::{Entry, ReadAheadBudget};
use crate::sync::lock;
use crate::types::ParseOptions;
use crate::{Error, Result, fail, parallel, refuse};

/// The minimum `--memory`, in bytes.
const MIN_MEMORY: usize = 1 << 20;
/// Above this `--memory`, in bytes, the resident code is a negligible part of the limit.
const MAX_CODE_RELEASE_LIMIT: usize = 512 << 20;
/// The maximum size of the pending requests for remote files.
const READ_AHEAD_BYTES_PER_THREAD: usize = 32 << 20;

/// A job's settings, memory budget, metrics, warnings and cancellation flag.
pub struct JobContext {
    pub(crate) settings: Settings,
    scope: Arc<JobScope>,
    budget: MemoryBudget,
    input_memory: Arc<InputMemory>,
    /// The thread count if memory were unlimited.
    max_threads: usize,
    counters: Mutex<Counters>,
    /// Updated for every block, so it is added to `counters` only when they are read.
    rows_read: AtomicU64,
    progress: Arc<Progress>,
    /// The text of `--explain`, if the job is embedded.
    explanation: Mutex<String>,
    files: FileRegistry,
    is_on_cluster: bool,
    morsel_range: Range<u64>,
    is_halved: AtomicBool,
    is_cancelled: AtomicBool,
}

/// Halves the thread count of each stage until it is dropped. See [`JobContext::halve_threads`].
pub struct HalvedThreadsGuard<'a>(&'a JobContext);

impl Drop for HalvedThreadsGuard<'_> {
    fn drop(&mut self) {
        self.0.is_halved.store(false, Relaxed);
    }
}

impl JobContext {
    /// Creates the context of a job that runs in this process only.
    pub fn new(settings: Settings) -> Result<JobContext> {
        let mut memory =
            settings.memory.unwrap_or_else(|| system::read_physical_limit().map_or(1 << 30, |bytes| bytes / 2));
        if memory < MIN_MEMORY {
            refuse!("--memory is {memory} bytes, and must be at least 1M; give a unit, as in 512M or 2G");
        }
        let count_cores = || std::thread::available_parallelism().map_or(1, usize::from);
        let mut max_threads = settings.threads.unwrap_or_else(count_cores);
        if let Some(address_space) = AddressSpace::read() {
            if !settings.is_embedded {
                address_space.limit_arenas();
            }
            max_threads = max_threads.min(address_space.compute_max_threads());
            if settings.memory.is_none() {
                memory = memory.min(address_space.compute_memory_limit()).max(MIN_MEMORY);
            }
        }
        let thread_memory = settings.thread_memory.unwrap_or(DEFAULT_THREAD_MEMORY).max(1);
        let scope = JobScope::new(settings.warning_mode, settings.temp_directory.clone());
        ReadAheadBudget::set_limit(&scope, (memory / 12).min(max_threads.saturating_mul(READ_AHEAD_BYTES_PER_THREAD)));
        let (budget, input_memory) =
            (MemoryBudget::new(memory, max_threads, thread_memory), scope.get_extension::<InputMemory>());
        input_memory.configure(memory, budget.create_lender(true));
        super::memory::CachePool::install(&scope, &budget.run_pool);
        if !settings.is_embedded {
            budget.tune_allocator();
        }
        Ok(JobContext {
            scope,
            settings,
            budget,
            input_memory,
            max_threads,
            counters: Mutex::default(),
            rows_read: AtomicU64::new(0),
            progress: Arc::default(),
            explanation: Mutex::default(),
            files: FileRegistry::default(),
            is_on_cluster: false,
            morsel_range: 0..MAX_MORSELS,
            is_halved: AtomicBool::new(false),
            is_cancelled: AtomicBool::new(false),
        })
    }

    /// Marks the job as distributed. This process gets the stage-wide morsel indexes in `morsel_range`.
    pub(crate) fn join_cluster(&mut self, morsel_range: Range<u64>) {
        (self.is_on_cluster, self.morsel_range) = (true, morsel_range);
        // Processes open different files, but must agree on what fits in the shared pool.
        self.input_memory.configure(self.memory(), self.budget.create_lender(false));
    }

    /// Returns true if stages run in other processes, which requires a deterministic stage order.
    pub fn is_on_cluster(&self) -> bool {
        self.is_on_cluster
    }

    /// Returns the thread count that a higher memory limit would allow.
    pub fn max_threads(&self) -> usize {
        self.max_threads
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Returns the job's warnings and spill statistics. Enter the scope before opening the job's inputs or outputs.
    pub fn scope(&self) -> &Arc<JobScope> {
        &self.scope
    }

    pub fn parse_options(&self) -> &ParseOptions {
        &self.settings.parse_options
    }

    pub fn threads(&self) -> usize {
        self.budget.threads()
    }

    /// Returns the job's total memory limit in bytes.
    pub fn memory(&self) -> usize {
        self.budget.limit
    }

    /// Returns the bytes that each task may use for tables and sort buffers. Large shared reservations reduce it.
    pub fn task_memory(&self) -> usize {
        self.budget.task_memory()
    }

    /// Returns the morsel size in bytes. On a cluster `--split-size` is the partition size, which may be far larger, so
    /// there it applies only if it is below `default_size`.
    pub(crate) fn morsel_size(&self, default_size: usize) -> usize {
        self.settings.split_size.filter(|&size| size < default_size || !self.is_on_cluster).unwrap_or(default_size)
    }

    /// Reserves `bytes` for read-only data shared by the tasks of later stages. Returns `None` if they do not fit.
    pub fn reserve_side_data(&self, bytes: usize) -> Option<Reservation> {
        self.budget.reserve_between_stages(bytes)
    }

    /// Returns the most that [`JobContext::reserve_side_data`] would grant.
    pub fn get_free_side_data_bytes(&self) -> usize {
        self.budget.get_free_shared_bytes()
    }

    /// Like `JobContext::reserve_side_data`, but callable during a stage. A fifth of the memory limit is available.
    pub fn reserve_side_data_in_stage(&self, bytes: usize) -> Option<Reservation> {
        self.budget.reserve_in_stage(bytes)
    }

    /// Reserves memory for tables shared by the next stage's tasks. Also returns the bytes that the tables may use.
    pub(crate) fn reserve_shared_tables(&self, reads_shuffle: bool) -> Option<(Reservation, usize)> {
        self.budget.reserve_tables(reads_shuffle)
    }

    /// Returns the pool from which shuffles reserve their in-memory runs.
    pub(crate) fn run_pool(&self) -> &Pool {
        &self.budget.run_pool
    }

    /// Prints one line of `--explain`, or collects it if the job is embedded.
    pub fn write_explanation(&self, line: &str) -> Result<()> {
        let line = escape_for_display(line.as_bytes()) + "\n";
        if self.settings.is_embedded {
            lock(&self.explanation).push_str(&line);
            return Ok(());
        }
        std::io::stdout().write_all(line.as_bytes()).at("standard output")
    }

    /// Returns the lines that [`JobContext::write_explanation`] has collected.
    pub fn take_explanation(&self) -> String {
        std::mem::take(&mut lock(&self.explanation))
    }

    pub fn progress(&self) -> &Arc<Progress> {
        &self.progress
    }

    /// Adds `bytes` to the progress of the running stage.
    pub(crate) fn advance_progress(&self, bytes: u64) {
        self.progress.done.fetch_add(bytes, Relaxed);
    }

    pub(crate) fn add_rows_read(&self, row_count: u64) {
        self.rows_read.fetch_add(row_count, Relaxed);
    }

    pub fn counters(&self) -> Counters {
        self.add_counters([("rows read".to_owned(), self.rows_read.swap(0, Relaxed) as i64)].into());
        lock(&self.counters).clone()
    }

    pub fn counter(&self, name: &str) -> i64 {
        self.counters().get(name).copied().unwrap_or(0)
    }

    pub(crate) fn add_counters(&self, increments: Counters) {
        let mut counters = lock(&self.counters);
        for (name, amount) in increments {
            let total = counters.entry(name).or_default();
            *total = total.saturating_add(amount);
        }
    }

    pub(crate) fn set_counters(&self, counters: Counters) {
        self.rows_read.store(0, Relaxed);
        *lock(&self.counters) = counters;
    }

    /// Makes the job fail with [`Error::Cancelled`] at its next block of rows. Any thread may call it.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Relaxed);
    }

    #[inline]
    pub fn check_cancelled(&self) -> Result<()> {
        if self.is_cancelled.load(Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Assigns consecutive file numbers to `entries`, and returns the first. The job holds them until it ends.
    pub(crate) fn register_files(&self, entries: &Arc<Vec<Entry>>) -> Result<usize> {
        let subject = format_args!("a listing of {} files", entries.len());
        let byte_count = entries.iter().map(Entry::estimate_memory).sum();
        self.input_memory.retain_bytes(byte_count, subject, "read fewer files at a time")?;
        self.files.register_files(entries.clone())
    }

    pub(crate) fn file_count(&self) -> usize {
        self.files.file_count()
    }

    /// Records the line numbers of splits, from which messages resolve provisional ones.
    pub(crate) fn add_split_lines(&self, splits: impl IntoIterator<Item = SplitLines>) {
        lock(&self.files.split_lines).extend(splits);
    }

    pub(crate) fn list_split_lines(&self) -> Vec<SplitLines> {
        lock(&self.files.split_lines).iter().copied().collect()
    }

    /// Formats `location` as `file:line` for messages.
    pub fn format_location(&self, location: RowLocation) -> String {
        self.files.format_location(location)
    }

    /// Adds the path and line of `location` to `error`.
    pub fn locate_error(&self, location: RowLocation, error: Error) -> Error {
        self.files.locate_error(location, error)
    }

    /// Returns the range of stage-wide morsel indexes assigned to this process.
    pub(crate) fn morsel_range(&self) -> Range<u64> {
        self.morsel_range.clone()
    }

    /// Like [`first_position`], with `morsel` relative to this process's partition.
    pub(crate) fn first_position(&self, morsel: u64) -> Result<u64> {
        let morsels = self.morsel_range();
        if morsel >= morsels.end - morsels.start {
            fail!("a task has more than {} morsels to read; raise --split-size", morsels.end - morsels.start);
        }
        Ok(first_position(morsels.start + morsel))
    }

    /// Lets two stages run concurrently, each on half of the threads, until the guard is dropped. Returns `None` if
    /// stages must run sequentially.
    pub fn halve_threads(&self) -> Option<HalvedThreadsGuard<'_>> {
        let can_halve = self.threads() > 1 && !self.settings.explain && !self.is_on_cluster();
        (can_halve && !self.is_halved.swap(true, Relaxed)).then(|| HalvedThreadsGuard(self))
    }

    /// Under a low limit, unmaps the code that earlier phases of the job have run, so that it is not resident.
    pub(crate) fn release_inactive_code(&self) {
        if self.memory() <= MAX_CODE_RELEASE_LIMIT && !self.settings.is_embedded {
            system::unmap_code_pages();
        }
    }

    /// Returns the number of threads that one stage may use.
    pub(crate) fn count_stage_threads(&self) -> usize {
        let thread_count = self.budget.count_threads_beside(&self.input_memory);
        if self.is_halved.load(Relaxed) { (thread_count / 2).max(1) } else { thread_count }
    }

    /// Calls `worker` on the job's threads in this process, with a function that yields each index below
    /// `index_count` to exactly one of them. If the job is cancelled, it yields no more indexes, and this call fails.
    pub fn run_in_parallel(
        &self,
        index_count: usize,
        worker: impl Fn(&dyn Fn() -> Option<usize>) -> Result<()> + Sync,
    ) -> Result<()> {
        let _scope = self.scope.enter();
        parallel::distribute_indexes(self.count_stage_threads(), index_count, |next_index| {
            worker(&|| next_index().filter(|_| self.check_cancelled().is_ok()))?;
            self.check_cancelled()
        })
    }
}
