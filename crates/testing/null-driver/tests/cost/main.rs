//! The costs that are exact: driver calls, heap allocations, and what an idle runtime does.

mod heap;
mod idle;
mod steps;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Driver calls and threads belong to the whole process, so the tests take turns.
fn alone() -> MutexGuard<'static, ()> {
    static LOCK: Mutex<()> = Mutex::new(());
    null_driver::NullDriver::install();
    let guard = LOCK.lock().unwrap_or_else(PoisonError::into_inner);
    outwait_clean_up();
    guard
}

fn outwait_clean_up() {
    idle::outwait_runtime_threads();
    // A thread that gives memory back may be too new to have its name.
    se_memory::Platform::cuda().and_then(|cuda| cuda.executor(0)?.synchronize()).unwrap();
}
