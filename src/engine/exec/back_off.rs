//! Waiting before another try, after losing to another writer.

use std::time::Duration;

const MIN_PAUSE: Duration = Duration::from_micros(500);

const MAX_PAUSE: Duration = Duration::from_secs(2);

/// Waits for a random time, up to `unit` at first and twice as long after each failure.
pub(crate) async fn back_off(unit: Duration, failures: u32) {
    let longest = unit.max(MIN_PAUSE).saturating_mul(1 << failures.min(16)).min(MAX_PAUSE);
    tokio::time::sleep(longest.mul_f64(fastrand::f64())).await;
}
