//! The memory that the operating system allows this process.

use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate};

/// The address space that glibc reserves for each allocator arena, including its temporary alignment padding.
const ARENA_BYTES: usize = 128 << 20;
/// The address space of one thread: its stack, that of a helper thread, and its buffers.
const THREAD_BYTES: usize = 20 << 20;

/// Returns the physical memory in bytes, or the limit of the process's control group if that is lower.
pub(super) fn read_physical_limit() -> Option<usize> {
    let mut system = sysinfo::System::new().ok()?;
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    let pid = sysinfo::get_current_pid().ok()?;
    let refresh_kind = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, refresh_kind);
    let group_limits = [system.cgroup_limits(), system.process(pid).and_then(sysinfo::Process::cgroup_limits)];
    let group_sizes = group_limits.into_iter().flatten().map(|limits| limits.total_memory);
    Some(group_sizes.fold(system.total_memory(), u64::min) as usize)
}

/// Returns the peak resident set size in bytes, if the OS reports it. `getrusage` is not used because it would
/// include the parent process's peak.
pub fn read_peak_resident_size() -> Option<u64> {
    read_process_size("VmHWM:")
}

fn read_process_size(label: &str) -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix(label)?.strip_suffix("kB"))?;
    Some(kibibytes.trim().parse::<u64>().ok()? << 10)
}

/// Removes the executable's code from the resident set. It stays in the page cache, and a call maps it again. Linux maps
/// up to 2 MB around each function that runs, so most of these pages were never used.
pub(super) fn unmap_code_pages() {
    #[cfg(target_os = "linux")]
    if let Some(range) = find_unmodified_code() {
        // SAFETY: the range is not writable and has only pages of a file, which are read again with the same contents.
        unsafe {
            libc::madvise(std::ptr::without_provenance_mut(range.start), range.len(), libc::MADV_DONTNEED);
        }
    }
}

/// Returns the addresses of the mapping that holds this function, unless a page of it differs from its file, as it does
/// if a debugger has set a breakpoint.
#[cfg(target_os = "linux")]
fn find_unmodified_code() -> Option<std::ops::Range<usize>> {
    use std::io::{BufRead, BufReader};
    let parse_code_range = |line: String| {
        let (start, end) = line.split_once(" r-xp ")?.0.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        range.contains(&(find_unmodified_code as *const ()).addr()).then_some(range)
    };
    let mut lines = BufReader::new(std::fs::File::open("/proc/self/smaps").ok()?).lines().map_while(Result::ok);
    let range = lines.find_map(parse_code_range)?;
    lines.find(|line| line.starts_with("Anonymous:"))?.ends_with(" 0 kB").then_some(range)
}

/// The address space that remains under `ulimit -v` and `ulimit -d`. A quarter of it is for threads and an eighth for
/// allocator arenas. The rest is for data, whose buffers may reserve twice the bytes that they hold.
#[derive(Clone, Copy)]
pub(super) struct AddressSpace {
    free_bytes: usize,
}

impl AddressSpace {
    /// Returns `None` if neither limit is set.
    pub fn read() -> Option<AddressSpace> {
        use rustix::process::{Resource, getrlimit};
        let compute_free_bytes = |(resource, label)| {
            Some(getrlimit(resource).current?.saturating_sub(read_process_size(label).unwrap_or(0)) as usize)
        };
        let limits = [(Resource::As, "VmSize:"), (Resource::Data, "VmData:")];
        limits.into_iter().filter_map(compute_free_bytes).min().map(|free_bytes| AddressSpace { free_bytes })
    }

    pub fn compute_memory_limit(self) -> usize {
        (self.free_bytes / 16 * 5).saturating_sub(8 << 20)
    }

    pub fn compute_max_threads(self) -> usize {
        (self.free_bytes / 4 / THREAD_BYTES).max(1)
    }

    /// Limits the number of glibc's arenas, which is otherwise eight per core. The first arena reserves nothing.
    pub fn limit_arenas(self) {
        let arena_count = (1 + self.free_bytes / 8 / ARENA_BYTES).min(1024) as i32;
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        // SAFETY: `mallopt` takes no pointers, and locks the allocator itself.
        unsafe {
            libc::mallopt(libc::M_ARENA_MAX, arena_count);
        }
        let _ = arena_count;
    }
}
