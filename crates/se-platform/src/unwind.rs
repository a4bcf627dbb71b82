//! Running the caller's code on a thread that must not unwind: a stream's worker or the driver's.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::{Error, Result};

/// Runs `body`, and turns its panic into an error that blames `culprit`.
#[inline]
pub(crate) fn catch<T>(culprit: impl Display, body: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).map_err(|payload| {
        let error = Error::from_panic(culprit, &*payload);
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
