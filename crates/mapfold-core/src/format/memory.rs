//! The memory of a job's inputs, where the input and not the job determines the size: a file listing, a schema, a
//! codec's window, a Parquet page or an Arrow record batch.
//!
//! Small amounts fit in the part of the limit that is set aside for input. Larger ones are borrowed from the pools of
//! the operators until the job ends, and what does not fit even then is refused with the `--memory` that it needs.

use std::fmt::Display;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::semaphore::{BytePermit, ByteSemaphore};
use crate::scope::JobScope;
use crate::sync::lock;
use crate::{Result, fail};

/// The percentage of the job's memory limit that input blocks may use.
const INPUT_PERCENT: usize = 15;
/// The percentage of the job's memory limit that inputs may use by borrowing.
const MAX_INPUT_PERCENT: usize = 75;
/// The part of the allowance above the limit that a unit of decoding may use.
const ALLOWANCE_BYTES: usize = 12 << 20;
/// The budget of a sample is fixed, so that its blocks do not depend on the job's settings.
const SAMPLE_BYTES: usize = 16 << 20;

/// The bytes that a scan holds for each column that it reads, and that each of its threads holds in addition.
const SCAN_COLUMN_BYTES: usize = 800;
const THREAD_COLUMN_BYTES: usize = 400;

/// Lends the memory of the operators' pools to inputs.
pub(crate) trait Lender: Send {
    /// Lends as many of `byte_count` bytes as are free, even if operators then have less.
    fn lend_available(&self, byte_count: usize) -> Loan;

    /// Lends `byte_count` bytes if tasks and side data do not depend on them.
    fn lend_surplus(&self, byte_count: usize) -> Option<Loan>;
}

/// Borrowed memory, which is returned on drop.
pub(crate) type Loan = Box<dyn Send>;

/// The input memory of one job. Outside a job it is unlimited.
#[derive(Default)]
pub(crate) struct InputMemory {
    state: Mutex<InputMemoryState>,
    borrowed_bytes: AtomicUsize,
    thread_bytes: AtomicUsize,
}

#[derive(Default)]
struct InputMemoryState {
    job_limit: Option<usize>,
    lender: Option<Box<dyn Lender>>,
    loans: Vec<Loan>,
    /// The bytes that are held until the job ends.
    retained_bytes: usize,
    /// The size of the largest unit of decoding so far.
    max_unit_bytes: usize,
}

impl InputMemory {
    /// Returns the input memory of the calling thread's job.
    pub fn current() -> Arc<InputMemory> {
        JobScope::current().get_extension()
    }

    pub fn configure(&self, job_limit: usize, lender: Box<dyn Lender>) {
        let mut state = lock(&self.state);
        (state.job_limit, state.lender, state.loans) = (Some(job_limit), Some(lender), Vec::new());
    }

    /// Borrows `byte_count` bytes that only save time, if no operator needs them.
    pub(super) fn borrow_surplus(&self, byte_count: usize) -> Option<Loan> {
        lock(&self.state).lender.as_ref()?.lend_surplus(byte_count)
    }

    pub fn borrowed_bytes(&self) -> usize {
        self.borrowed_bytes.load(Relaxed)
    }

    /// Returns the bytes that each thread holds for the columns of the widest scan.
    pub fn thread_bytes(&self) -> usize {
        self.thread_bytes.load(Relaxed)
    }

    /// Makes room for the state of a reader or writer that has `column_bytes` for each of `column_count` columns.
    pub fn retain_columns(&self, column_count: usize, column_bytes: usize, path: &str) -> Result<()> {
        let subject = format_args!("{path}: a row of {column_count} columns");
        self.retain_bytes(column_count * column_bytes, subject, "use fewer columns")
    }

    /// Makes room for a scan of `column_count` columns.
    pub fn reserve_scan(&self, column_count: usize, path: &str) -> Result<()> {
        self.thread_bytes.fetch_max(column_count * THREAD_COLUMN_BYTES, Relaxed);
        let subject = format_args!("{path}: a row of {column_count} columns");
        self.reserve_unit((column_count * SCAN_COLUMN_BYTES) as u64, subject, "select fewer columns with -s")
    }

    /// Returns the bytes that all concurrent units of one kind, such as codec windows, may use together.
    pub(super) fn compute_shared_capacity(&self) -> usize {
        lock(&self.state).job_limit.map_or(usize::MAX, |limit| limit / 10 + ALLOWANCE_BYTES / 3 * 2)
    }

    /// Returns the size of the largest unit that [`InputMemory::reserve_unit`] accepts.
    pub(super) fn compute_max_unit_bytes(&self) -> usize {
        let state = lock(&self.state);
        let compute_maximum = |limit: usize| limit / 100 * MAX_INPUT_PERCENT + ALLOWANCE_BYTES;
        state.job_limit.map_or(usize::MAX / 2, compute_maximum).saturating_sub(state.retained_bytes)
    }

    /// Makes room for one unit of decoding of `byte_count` bytes at a time. If it cannot fit, the error is
    /// "`subject` needs --memory …; raise it, or `remedy`".
    pub fn reserve_unit(&self, byte_count: u64, subject: impl Display, remedy: &str) -> Result<()> {
        self.check_size(byte_count, subject, remedy)?;
        self.borrow_for_unit(byte_count as usize);
        Ok(())
    }

    /// Like [`InputMemory::reserve_unit`], for `byte_count` more bytes that are held until the job ends.
    pub fn retain_bytes(&self, byte_count: usize, subject: impl Display, remedy: &str) -> Result<()> {
        self.check_size(byte_count as u64, subject, remedy)?;
        lock(&self.state).retained_bytes += byte_count;
        self.borrow_for_unit(0);
        Ok(())
    }

    /// Fails like [`InputMemory::reserve_unit`], but borrows nothing.
    pub(super) fn check_size(&self, byte_count: u64, subject: impl Display, remedy: &str) -> Result<()> {
        if byte_count > self.compute_max_unit_bytes() as u64 {
            let total_bytes = byte_count.saturating_add(lock(&self.state).retained_bytes as u64);
            let percent_bytes = (total_bytes - ALLOWANCE_BYTES as u64).div_ceil(MAX_INPUT_PERCENT as u64);
            let limit_mib = percent_bytes.saturating_mul(100).div_ceil(1 << 20);
            fail!("{subject} needs --memory {limit_mib}M; raise it, or {remedy}");
        }
        Ok(())
    }

    /// Borrows what a unit of `byte_count` bytes and the retained bytes need beyond the memory set aside for input.
    pub(super) fn borrow_for_unit(&self, byte_count: usize) {
        let state = &mut *lock(&self.state);
        state.max_unit_bytes = state.max_unit_bytes.max(byte_count);
        let (Some(limit), Some(lender)) = (state.job_limit, &state.lender) else { return };
        let required_bytes =
            (state.retained_bytes + state.max_unit_bytes).saturating_sub(limit / 20 + ALLOWANCE_BYTES / 4 * 3);
        let previous_bytes = self.borrowed_bytes.fetch_max(required_bytes, Relaxed);
        if required_bytes > previous_bytes {
            state.loans.push(lender.lend_available(required_bytes - previous_bytes));
        }
    }
}

/// The memory budget of one scan's readers.
#[derive(Debug)]
pub struct ReaderMemory {
    /// The bytes that all readers may hold together.
    pub(crate) total_bytes: usize,
    /// The number of concurrent readers, each of which has an equal share.
    pub(crate) thread_count: usize,
    semaphore: Arc<ByteSemaphore>,
}

impl Default for ReaderMemory {
    /// Returns a budget that is never exceeded.
    fn default() -> ReaderMemory {
        ReaderMemory::new(usize::MAX / 2, 1)
    }
}

impl ReaderMemory {
    pub(crate) fn new(job_limit: usize, thread_count: usize) -> ReaderMemory {
        // The less memory a thread has, the more of the allowance its own blocks and heap take.
        let allowance_bytes = (job_limit / thread_count / 4).clamp(ALLOWANCE_BYTES / 3, ALLOWANCE_BYTES / 3 * 2);
        let total_bytes = job_limit / 100 * INPUT_PERCENT + allowance_bytes;
        ReaderMemory { total_bytes, thread_count, semaphore: ByteSemaphore::new(total_bytes) }
    }

    pub(crate) fn for_sample(job_limit: usize) -> ReaderMemory {
        ReaderMemory { total_bytes: SAMPLE_BYTES, ..ReaderMemory::new(job_limit, 1) }
    }

    /// Blocks until `byte_count` more bytes fit in the total, or no other permit exists. No block may be emitted while
    /// the permit is held, since that may wait for an earlier morsel, which may wait for a permit.
    pub(super) fn acquire_bytes(&self, byte_count: usize) -> BytePermit {
        self.semaphore.acquire_bytes(byte_count)
    }
}

/// Enters the scope of a job whose memory limit is `job_limit`.
#[cfg(test)]
pub(super) fn enter_limited_scope(job_limit: usize) -> crate::scope::ScopeGuard {
    let guard = Arc::new(JobScope::default()).enter();
    lock(&InputMemory::current().state).job_limit = Some(job_limit);
    guard
}

#[test]
fn refusal_names_the_lowest_sufficient_limit() {
    let reserve = |job_limit: usize| {
        let _scope = enter_limited_scope(job_limit);
        InputMemory::current().retain_bytes(2 << 20, "a listing", "")?;
        InputMemory::current().reserve_unit(80 << 20, "a page", "split it")
    };
    assert_eq!(reserve(93 << 20).unwrap_err().to_string(), "a page needs --memory 94M; raise it, or split it");
    assert_eq!(reserve(94 << 20), Ok(()));
}
