//! Making glibc's allocator give back what Weir has freed.
//!
//! It keeps an arena for each thread, and each arena keeps the most that it has ever held. Tasks
//! move between threads, so on eight of them a process can take twice what it has in use. With any
//! other C library, this does nothing.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// How often to look at the size of the process.
const INTERVAL: Duration = Duration::from_millis(5);
/// How far past its limit Weir may be before the heap is trimmed.
const SLACK_BYTES: usize = 16 << 20;
/// How much the process must have grown since the last trim for another to be worth trying.
const GROWTH_BYTES: usize = 16 << 20;
/// The most that Weir has in use beyond its limit. Any more that a trim leaves is the host's.
const UNRESERVED_BYTES: usize = 128 << 20;

/// A session extension, which watches what the session has added to the process.
#[derive(Debug, Default)]
pub(crate) struct HeapWatch(Mutex<Watch>);

#[derive(Debug, Default)]
struct Watch {
    next_look: Option<Instant>,
    /// What the process takes without Weir: its size at the first look, corrected since.
    host_bytes: Option<usize>,
    /// The least that the process has taken since the last trim.
    floor: usize,
}

impl HeapWatch {
    /// Returns free pages to the system if Weir has added more than `limit` to the process. It is
    /// cheap to call often.
    pub(super) fn trim_if_past(&self, limit: usize) {
        let Some(mut watch) = self.0.try_lock().filter(|_| HAS_GLIBC) else { return };
        let now = Instant::now();
        if watch.next_look.is_none_or(|next| now >= next) {
            watch.look(limit, resident_bytes, trim);
            // A host's heap may be large and slow to trim, so spend at most a fifth of the time.
            watch.next_look = Some(now + INTERVAL.max(5 * now.elapsed()));
        }
    }
}

impl Watch {
    fn look(&mut self, limit: usize, resident_bytes: impl Fn() -> usize, trim: impl FnOnce()) {
        let resident = resident_bytes();
        let mut host_bytes = self.host_bytes.map_or(resident, |known| known.min(resident));
        self.floor = self.floor.min(resident);
        if resident - host_bytes > limit.saturating_add(SLACK_BYTES)
            && resident > self.floor + GROWTH_BYTES
        {
            trim();
            self.floor = resident_bytes();
            if self.floor.saturating_sub(host_bytes) > limit.saturating_add(UNRESERVED_BYTES) {
                host_bytes = self.floor - limit;
            }
        }
        self.host_bytes = Some(host_bytes);
    }
}

const HAS_GLIBC: bool = cfg!(all(target_os = "linux", target_env = "gnu"));

/// Returns free pages to the system now.
pub(crate) fn trim() {
    // SAFETY: `malloc_trim` takes no pointer, and any thread may call it at any time.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[expect(unsafe_code)]
    let _ = unsafe { libc::malloc_trim(0) };
}

fn resident_bytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
    kib.and_then(|kib| kib.trim().parse::<usize>().ok()).unwrap_or(0) << 10
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    fn freed_blocks_between_live_ones_leave_the_process() {
        let watch = HeapWatch::default();
        watch.trim_if_past(0);
        // Each is small enough to come from an arena, and its neighbour keeps the arena from
        // shrinking.
        let (large, small): (Vec<_>, Vec<_>) =
            (0..3000).map(|_| (vec![1u8; 100 << 10], vec![1u8; 2 << 10])).unzip();
        drop(std::hint::black_box(large));
        watch.0.lock().next_look = None;
        watch.trim_if_past(0);
        assert!(resident_bytes() < 200 << 20);
        drop(std::hint::black_box(small));
    }

    #[test]
    fn the_hosts_own_data_is_no_reason_to_trim() {
        let mut watch = Watch::default();
        let mut trims_at = |mib: usize| {
            let mut is_trimmed = false;
            watch.look(256 << 20, || mib << 20, || is_trimmed = true);
            is_trimmed
        };
        assert_eq!([4000, 4250, 4300].map(&mut trims_at), [false, false, true]);
        // The host frees its data, and then loads more.
        assert_eq!([50, 300, 350, 9000, 9010].map(trims_at), [false, false, true, true, false]);
    }
}
