//! Divides `--memory`: 55% is working memory (per-task tables and sort buffers, shared tables and side data), 30%
//! holds sorted runs, and the rest holds input and output blocks.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::memory::{self, Pool, Reservation};
use crate::format::{InputMemory, Lender, Loan};

const WORK_PERCENT: usize = 55;
const RUN_PERCENT: usize = 30;
/// Tasks get the working memory that is not reserved for shared data, clamped to these percentages of the limit.
const MIN_TASK_PERCENT: usize = 14;
const MAX_TASK_PERCENT: usize = 35;

/// The default minimum memory per thread. A lower limit reduces the thread count.
pub(crate) const DEFAULT_THREAD_MEMORY: usize = 16 << 20;

pub(crate) struct MemoryBudget {
    pub limit: usize,
    pub run_pool: Pool,
    /// The pool for side data and shared tables.
    shared_pool: Pool,
    threads: AtomicUsize,
    /// The minimum memory per thread. A quarter of it is overhead: the current block and the allocator's cache.
    thread_memory: usize,
}

impl MemoryBudget {
    pub fn new(limit: usize, max_threads: usize, thread_memory: usize) -> MemoryBudget {
        let threads = max_threads.min(limit / thread_memory).max(1);
        // Under a low limit nearly all runs spill, so most of their pool goes to working memory and run indexes.
        let (percent, extra_work_bytes, index_bytes) =
            (limit / 100, (limit / 100 * 15).min(15 << 20), (limit / 10).min(9 << 20));
        MemoryBudget {
            limit,
            run_pool: Pool::new(RUN_PERCENT * percent - extra_work_bytes - index_bytes),
            shared_pool: Pool::new((WORK_PERCENT - MIN_TASK_PERCENT) * percent + extra_work_bytes),
            threads: AtomicUsize::new(threads),
            thread_memory,
        }
    }

    /// Limits the freed memory that the process's allocator retains. It saves page faults, but grows with the number of
    /// arrays in the tables.
    pub fn tune_allocator(&self) {
        memory::set_release_threshold((self.limit / self.threads() / 256).clamp(128 << 10, 1 << 20) as i32);
    }

    pub fn threads(&self) -> usize {
        self.threads.load(Relaxed)
    }

    /// Returns the number of threads that fit beside what the inputs use.
    pub fn count_threads_beside(&self, inputs: &InputMemory) -> usize {
        let free_bytes = self.limit.saturating_sub(inputs.borrowed_bytes()).saturating_add(self.thread_memory / 2);
        self.threads().min(free_bytes / (self.thread_memory + inputs.thread_bytes())).max(1)
    }

    /// Returns a lender of the memory for runs and, if `includes_shared_pool`, of the working memory.
    pub fn create_lender(&self, includes_shared_pool: bool) -> Box<dyn Lender> {
        let shared_pool = if includes_shared_pool { self.shared_pool.clone() } else { Pool::new(0) };
        Box::new(PoolLender { run_pool: self.run_pool.clone(), shared_pool, limit: self.limit })
    }

    pub fn task_memory(&self) -> usize {
        let percent = self.limit / 100;
        (MIN_TASK_PERCENT * percent + self.shared_pool.free_bytes()).min(MAX_TASK_PERCENT * percent) / self.threads()
    }

    pub(crate) fn get_free_shared_bytes(&self) -> usize {
        self.shared_pool.free_bytes()
    }

    /// Reserves `bytes` of shared memory. Later stages may get less memory per task, and fewer threads.
    pub(crate) fn reserve_between_stages(&self, bytes: usize) -> Option<Reservation> {
        let reservation = self.shared_pool.reserve(bytes)?;
        self.threads.fetch_min(((self.limit - bytes + self.thread_memory / 2) / self.thread_memory).max(1), Relaxed);
        Some(reservation)
    }

    /// Reserves `bytes` of shared memory without reducing the budget of the running tasks.
    pub(crate) fn reserve_in_stage(&self, bytes: usize) -> Option<Reservation> {
        self.shared_pool.reserve_with_headroom(bytes, compute_task_headroom(self.limit))
    }

    /// Returns a reservation for shared tables and the bytes they may use, or `None` if per-task tables would do as
    /// well.
    pub(crate) fn reserve_tables(&self, reads_shuffle: bool) -> Option<(Reservation, usize)> {
        let bytes = self.shared_pool.free_bytes().saturating_sub(self.limit / 20);
        // The overhead of two threads is part of the baseline. A thread that reads a shuffle also buffers a block per
        // run.
        let overhead = self.threads().saturating_sub(2) * (self.thread_memory / 4);
        let usable =
            bytes.saturating_sub(overhead + if reads_shuffle { self.threads() * self.thread_memory } else { 0 });
        (usable > self.task_memory() / 2)
            .then(|| self.shared_pool.reserve(bytes))
            .flatten()
            .map(|reservation| (reservation, usable))
    }
}

/// Returns the free bytes of the shared pool that running tasks may count on.
fn compute_task_headroom(limit: usize) -> usize {
    (MAX_TASK_PERCENT - MIN_TASK_PERCENT) * (limit / 100)
}

struct PoolLender {
    run_pool: Pool,
    shared_pool: Pool,
    limit: usize,
}

impl Lender for PoolLender {
    /// Begins with memory that no running task counts on.
    fn lend_available(&self, mut byte_count: usize) -> Loan {
        let task_headroom = compute_task_headroom(self.limit);
        let sources = [(&self.run_pool, 0), (&self.shared_pool, task_headroom), (&self.shared_pool, 0)];
        Box::new(sources.map(|(pool, headroom)| {
            let reservation = pool.reserve_available(byte_count, headroom);
            byte_count -= reservation.bytes();
            reservation
        }))
    }

    /// The surplus is the working memory that a low limit adds.
    fn lend_surplus(&self, byte_count: usize) -> Option<Loan> {
        let headroom = (WORK_PERCENT - MIN_TASK_PERCENT) * (self.limit / 100);
        Some(Box::new(self.shared_pool.reserve_with_headroom(byte_count, headroom)?))
    }
}
