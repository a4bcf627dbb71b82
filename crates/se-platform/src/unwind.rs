//! Running the caller's code on a thread that must not unwind: a stream's worker or the driver's.

use std::any::Any;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::{Code, Error, Result};

/// Describes a panic caught in `culprit`, as [`Code::Internal`].
#[cold]
pub fn panic_error(culprit: impl Display, payload: &(dyn Any + Send)) -> Error {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| payload.downcast_ref::<&str>().copied());
    let text = text.unwrap_or("no message");
    Error::new(Code::Internal, format_args!("{culprit} panicked: {text}"))
}

/// Runs `body`, and turns its panic into an error that blames `culprit`.
#[inline]
pub(crate) fn catch<T>(culprit: impl Display, body: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).map_err(|payload| {
        let error = panic_error(culprit, &*payload);
        drop_quietly(payload);
        error
    })
}

/// Drops something that may have the caller's destructors in it.
pub(crate) fn drop_quietly<T>(value: T) {
    if let Err(payload) = catch_unwind(AssertUnwindSafe(move || drop(value))) {
        // A payload can panic as it drops, and so can that panic's, without end.
        let _ = catch_unwind(AssertUnwindSafe(move || drop(payload))).map_err(std::mem::forget);
    }
}
