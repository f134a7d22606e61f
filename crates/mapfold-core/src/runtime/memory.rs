//! Memory pools, and two optimizations for large tables: huge pages and prefetching.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

pub use super::system::read_peak_resident_size;
use crate::scope::JobScope;

/// A count of available bytes, shared by all threads.
#[derive(Clone, Debug)]
pub struct Pool(Arc<AtomicUsize>);

/// Bytes reserved from a [`Pool`], and released on drop.
#[derive(Debug)]
pub struct Reservation {
    pool: Pool,
    bytes: usize,
}

impl Pool {
    pub fn new(bytes: usize) -> Pool {
        Pool(Arc::new(AtomicUsize::new(bytes)))
    }

    pub fn reserve(&self, bytes: usize) -> Option<Reservation> {
        self.reserve_with_headroom(bytes, 0)
    }

    pub(super) fn reserve_with_headroom(&self, bytes: usize, headroom: usize) -> Option<Reservation> {
        self.0.try_update(Relaxed, Relaxed, |free| free.checked_sub(bytes).filter(|&free| free >= headroom)).ok()?;
        Some(Reservation { pool: self.clone(), bytes })
    }

    /// Reserves as many of `bytes` as are free beyond `headroom`.
    pub(super) fn reserve_available(&self, bytes: usize, headroom: usize) -> Reservation {
        let count_available = |free: usize| bytes.min(free.saturating_sub(headroom));
        let free = self.0.update(Relaxed, Relaxed, |free| free - count_available(free));
        Reservation { pool: self.clone(), bytes: count_available(free) }
    }

    pub(crate) fn free_bytes(&self) -> usize {
        self.0.load(Relaxed)
    }
}

impl Reservation {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Releases all but `bytes`.
    pub fn shrink_to(&mut self, bytes: usize) {
        self.pool.0.fetch_add(self.bytes.saturating_sub(bytes), Relaxed);
        self.bytes = self.bytes.min(bytes);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.pool.0.fetch_add(self.bytes, Relaxed);
    }
}

/// The pool from which a job's optional caches reserve, and the bytes that they leave free. Outside a job there is
/// none.
#[derive(Default)]
pub(crate) struct CachePool(OnceLock<(Pool, usize)>);

impl CachePool {
    /// Lets caches take a quarter of `pool`, or up to 4 MiB of a small one.
    pub(super) fn install(scope: &JobScope, pool: &Pool) {
        let headroom = pool.free_bytes().saturating_sub((pool.free_bytes() / 4).max(4 << 20));
        scope.get_extension::<CachePool>().0.get_or_init(|| (pool.clone(), headroom));
    }

    /// Reserves `bytes` from the pool of the calling thread's job.
    pub(crate) fn reserve(bytes: usize) -> Option<Reservation> {
        let cache_pool = JobScope::current().get_extension::<CachePool>();
        let (pool, headroom) = cache_pool.0.get()?;
        pool.reserve_with_headroom(bytes, *headroom)
    }
}

/// Makes glibc return freed blocks of at least `size` bytes to the OS. By default it retains up to 64 MB per thread.
pub(crate) fn set_release_threshold(size: i32) {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `mallopt` takes no pointers, and locks the allocator itself.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, size);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 4 * size);
    }
    let _ = size;
}

/// How many items ahead of their use random accesses to a large table are prefetched.
pub const PREFETCH_DISTANCE: usize = 64;

/// Prefetches `items[index]` into the L2 cache, which supports more outstanding misses than L1. `index` may be out
/// of bounds.
#[inline(always)]
pub fn prefetch<T>(items: &[T], index: usize) {
    let address = items.as_ptr().wrapping_add(index);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch has no observable effect and cannot fault. Without it, probes of a large table stall on
    // memory.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T1);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// Prefetches the first few cache lines of the `len` bytes at `start`.
#[inline(always)]
pub(crate) fn prefetch_range(bytes: &[u8], start: usize, len: usize) {
    prefetch(bytes, start);
    if len > 64 {
        [64, 128, 192].into_iter().for_each(|offset| prefetch(bytes, start + offset.min(len)));
    }
}

/// The system allocator, with huge pages requested for large blocks. This avoids most page faults and TLB misses.
///
/// ```
/// #[global_allocator]
/// static ALLOCATOR: mapfold::engine::memory::HugePages = mapfold::engine::memory::HugePages;
/// ```
pub struct HugePages;

/// Prefaults a new `block` with small pages, before it is written sequentially. Huge pages gain little there, and in
/// a virtual machine the free huge pages have often been reclaimed by the host.
pub(crate) fn prefault_block(block: &[u8]) {
    [Advice::SmallPages, Advice::Populate]
        .into_iter()
        .for_each(|advice| _ = apply_advice(block.as_ptr().cast_mut(), block.len(), advice));
}

/// Drops `block` and returns its pages to the OS. Unlike unmapping, this can run on several threads at once.
pub(crate) fn free_block(block: Vec<u8>) {
    #[cfg(target_os = "linux")]
    // SAFETY: only whole pages within the exclusively owned `block` are discarded, which leaves them readable as zeros.
    unsafe {
        let (mut block, page_size) = (block, libc::sysconf(libc::_SC_PAGESIZE) as usize);
        let first_page_offset = block.as_ptr().align_offset(page_size);
        if let Some(pages) = block.get_mut(first_page_offset..) {
            libc::madvise(pages.as_mut_ptr().cast(), pages.len() / page_size * page_size, libc::MADV_DONTNEED);
        }
    }
    #[cfg(not(target_os = "linux"))]
    drop(block);
}

/// Writes to each page of a new zeroed `table` whose entries are read before they are written. A read would map the shared
/// zero page, and replacing that costs a second fault and a TLB flush on every core.
pub fn prefault_table<T: bytemuck::Zeroable>(table: &mut [T]) {
    table.iter_mut().step_by(4096 / size_of::<T>()).for_each(|entry| *entry = std::hint::black_box(T::zeroed()));
}

#[derive(Clone, Copy)]
enum Advice {
    HugePages,
    SmallPages,
    Populate,
}

const HUGE_PAGE_SIZE: usize = 2 << 20;
const MIN_HUGE_BLOCK_SIZE: usize = 2 * HUGE_PAGE_SIZE;
/// A smaller block usually comes from pages that are already resident.
const MIN_POPULATED_SIZE: usize = 128 << 10;

/// Rounds a large `layout` up so that it fills whole huge pages, including the allocator's header. Linux then keeps
/// the block aligned when it grows; otherwise its huge pages would be split.
#[inline]
fn round_layout(layout: Layout) -> Layout {
    if layout.size() < MIN_HUGE_BLOCK_SIZE {
        return layout;
    }
    let size = (layout.size() + 4096).next_multiple_of(HUGE_PAGE_SIZE) - 4096;
    Layout::from_size_align(size, layout.align()).unwrap_or(layout)
}

#[inline]
fn apply_advice(block: *mut u8, size: usize, advice: Advice) -> *mut u8 {
    let min_size = if matches!(advice, Advice::Populate) { MIN_POPULATED_SIZE } else { MIN_HUGE_BLOCK_SIZE };
    #[cfg(target_os = "linux")]
    if size >= min_size && !block.is_null() {
        let advice = match advice {
            Advice::HugePages => libc::MADV_HUGEPAGE,
            Advice::SmallPages => libc::MADV_NOHUGEPAGE,
            Advice::Populate => libc::MADV_POPULATE_WRITE,
        };
        // SAFETY: the advice does not change the contents. It covers whole pages, since a split mapping cannot be
        // remapped.
        unsafe {
            let page_offset = block.addr() % libc::sysconf(libc::_SC_PAGESIZE) as usize;
            libc::madvise(block.wrapping_sub(page_offset).cast(), size + page_offset, advice);
        }
    }
    let _ = min_size;
    block
}

// SAFETY: every block comes from `System`, and is returned to it. A valid layout is only ever
// enlarged, identically in each call.
unsafe impl GlobalAlloc for HugePages {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let layout = round_layout(layout);
        apply_advice(unsafe { System.alloc(layout) }, layout.size(), Advice::HugePages)
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let layout = round_layout(layout);
        apply_advice(unsafe { System.alloc_zeroed(layout) }, layout.size(), Advice::HugePages)
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller guarantees that `size` is valid with this alignment.
        let new_layout = unsafe { Layout::from_size_align_unchecked(size, layout.align()) };
        // Remapping would keep the small pages that the block already has, so it is copied once.
        if layout.size() < MIN_HUGE_BLOCK_SIZE && size >= MIN_HUGE_BLOCK_SIZE {
            // SAFETY: the new block is distinct from `block`, and larger.
            unsafe {
                let new_block = self.alloc(new_layout);
                if !new_block.is_null() {
                    new_block.copy_from_nonoverlapping(block, layout.size());
                    self.dealloc(block, layout);
                }
                return new_block;
            }
        }
        let size = round_layout(new_layout).size();
        apply_advice(unsafe { System.realloc(block, round_layout(layout), size) }, size, Advice::HugePages)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { System.dealloc(block, round_layout(layout)) }
    }
}
