//! Running the user's code on a thread that must not unwind.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::{Code, Error, Result};

/// Runs `body`.
///
/// # Errors
/// `Internal` if it panics, with the panic's message and the name of the `culprit`.
pub fn catch<T>(culprit: impl Display, body: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).map_err(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
        let error = Error::new(Code::Internal, format_args!("{culprit} panicked: {text}"));
        // A payload can panic as it drops, and so can that panic's, without end.
        let _ = catch_unwind(AssertUnwindSafe(move || drop(payload))).map_err(std::mem::forget);
        error
    })
}

/// Runs `body` where nobody could be told of a panic, which the panic hook has printed.
pub fn quietly(body: impl FnOnce()) {
    let _ = catch("", body);
}

/// Drops a value that may have the user's destructors in it.
pub fn drop_quietly<T>(value: T) {
    quietly(move || drop(value));
}
