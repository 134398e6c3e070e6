//! Letting long work be cancelled, and other tasks start beside it.

use std::cell::Cell;
use std::future::poll_fn;
use std::task::Poll;
use std::time::{Duration, Instant};

/// How long a thread may work before it looks at its timers, sockets and signals.
const TURN: Duration = Duration::from_millis(25);
/// How long before it looks at its other tasks. That may wake a thread, so not for each row.
const STEP: Duration = Duration::from_micros(100);

/// Yields to the runtime if this thread has worked for a while.
///
/// A task can be cancelled only where it yields, so every loop that may not wait calls this.
/// Tokio's own budget counts steps, and 128 steps over large batches take seconds.
pub(crate) async fn pause() {
    thread_local! {
        static TURN_BEGAN: Cell<Instant> = Cell::new(Instant::now());
        static STEP_BEGAN: Cell<Instant> = Cell::new(Instant::now());
    }
    let now = Instant::now();
    if now - TURN_BEGAN.get() >= TURN {
        TURN_BEGAN.set(now);
        tokio::task::yield_now().await;
    } else if now - STEP_BEGAN.get() >= STEP {
        STEP_BEGAN.set(now);
        make_way().await;
    }
}

/// Lets a task that this one has just woken run beside it.
///
/// Tokio keeps the task that was woken last for the same thread, where no idle one can take it. A
/// task that wakes itself goes to the queue that they can take from, as one in `yield_now` does not.
pub(crate) async fn make_way() {
    let mut has_waited = false;
    poll_fn(|task| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        task.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}
