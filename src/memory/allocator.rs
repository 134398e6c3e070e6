//! Making glibc's allocator give back what has been freed.
//!
//! It keeps an arena for each thread, and each arena keeps the most that it has ever held. Tasks
//! move between threads, so on eight of them a process can take twice what it has in use.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// How often to look at the size of the process.
const INTERVAL: Duration = Duration::from_millis(5);
/// How far past the limit it may be before it is trimmed: about the program's own pages.
const SLACK_BYTES: usize = 48 << 20;
/// How much it must have grown since the last trim for another to be worth trying.
const GROWTH_BYTES: usize = 16 << 20;

struct Watch {
    next_look: Option<Instant>,
    /// The least that the process has taken since the last trim.
    floor: usize,
}

/// Returns free pages to the system if the process is well past `limit`. It is cheap to call often.
pub(super) fn trim_if_past(limit: usize) {
    static WATCH: Mutex<Watch> = Mutex::new(Watch { next_look: None, floor: 0 });
    if let Some(mut watch) = WATCH.try_lock() {
        watch.look(limit);
    }
}

impl Watch {
    fn look(&mut self, limit: usize) {
        let now = Instant::now();
        if self.next_look.is_some_and(|next| now < next) {
            return;
        }
        let resident = resident_bytes().unwrap_or(0);
        self.floor = self.floor.min(resident);
        if resident > limit.saturating_add(SLACK_BYTES).max(self.floor + GROWTH_BYTES) {
            // SAFETY: `malloc_trim` takes no pointer, and any thread may call it at any time.
            #[expect(unsafe_code)]
            let _ = unsafe { libc::malloc_trim(0) };
            self.floor = resident_bytes().unwrap_or(0);
        }
        // A host's heap may be large and slow to trim, so that gets at most a fifth of the time.
        self.next_look = Some(now + INTERVAL.max(5 * now.elapsed()));
    }
}

fn resident_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"))?;
    Some(kib.trim().parse::<usize>().ok()? << 10)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn freed_blocks_between_live_ones_leave_the_process() {
        // Each is small enough to come from an arena, and its neighbour keeps the arena from
        // shrinking.
        let (large, small): (Vec<_>, Vec<_>) =
            (0..3000).map(|_| (vec![1u8; 100 << 10], vec![1u8; 2 << 10])).unzip();
        drop(std::hint::black_box(large));
        Watch { next_look: None, floor: 0 }.look(0);
        assert!(resident_bytes().unwrap() < 200 << 20);
        drop(std::hint::black_box(small));
    }
}
