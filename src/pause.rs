//! Letting long work be cancelled.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// How long a thread may work before it looks at its other tasks.
const TURN: Duration = Duration::from_millis(10);

/// Yields to the runtime if this thread has worked for a whole turn.
///
/// A task can be cancelled only where it yields, so every loop that may not wait calls this.
/// Tokio's own budget counts steps, and 128 steps over large batches take seconds.
pub(crate) async fn pause() {
    thread_local!(static TURN_BEGAN: Cell<Instant> = Cell::new(Instant::now()));
    if TURN_BEGAN.get().elapsed() >= TURN {
        TURN_BEGAN.set(Instant::now());
        tokio::task::yield_now().await;
    }
}
