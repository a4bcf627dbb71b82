//! The machine's own threads and clock.

pub use std::sync::{OnceLock, atomic};
use std::time::Duration;
pub use std::time::Instant;
pub use std::{thread, thread_local};

pub use parking_lot::{Condvar, Mutex, MutexGuard};

/// Whether the model checker runs the threads. Limits shrink under it, so that it reaches them.
pub const IS_MODEL: bool = false;

/// Marks a value that synchronizes itself. The model may switch threads before each use of it.
pub type Interleaved<T> = T;

/// Waking a sleeping thread takes tens of microseconds, so a wait first stays awake this long.
const SPIN_LIMIT: Duration = Duration::from_micros(18);

/// Whether `ready` came true within the spin limit.
pub fn spin_until(ready: impl Fn() -> bool) -> bool {
    let mut started = None;
    loop {
        for _ in 0..16 {
            if ready() {
                return true;
            }
            std::hint::spin_loop();
        }
        if started.get_or_insert_with(Instant::now).elapsed() >= SPIN_LIMIT {
            return false;
        }
        // The thread that we wait for may need this very core.
        thread::yield_now();
    }
}
