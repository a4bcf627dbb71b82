//! Telling whether this thread is one of the runtime's own, such as a stream's completion thread.

use std::cell::Cell;

crate::sync::thread_local! {
    static IS_CURRENT: Cell<bool> = const { Cell::new(false) };
}

/// Marks this thread as the runtime's own, for the rest of its life.
pub fn enter() {
    IS_CURRENT.with(|is_current| is_current.set(true));
}

/// Whether this thread has called [`enter`].
pub fn is_current() -> bool {
    IS_CURRENT.with(Cell::get)
}
