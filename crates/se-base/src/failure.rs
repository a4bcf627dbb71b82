//! Keeping a stream's first error without keeping alive what the user put in it.

use crate::sync::atomic::{AtomicU64, Ordering};
use crate::sync::{Mutex, OnceLock};
use crate::unwind::drop_quietly;
use crate::{Error, Result};

/// A stream's first error, and the number of the first operation that it spoils.
///
/// An error's detail may be anything, even a buffer that refers back to whatever holds this. So the
/// detail is kept only until [`Self::drop_detail`], and the code and the message for good.
#[derive(Debug)]
pub struct Failure {
    /// Lowered only after the error is set.
    first_spoiled: AtomicU64,
    summary: OnceLock<Error>,
    whole: Mutex<Whole>,
}

#[derive(Debug, Default)]
struct Whole {
    error: Option<Error>,
    is_dropped: bool,
}

impl Default for Failure {
    fn default() -> Self {
        Self {
            first_spoiled: AtomicU64::new(u64::MAX),
            summary: OnceLock::new(),
            whole: Mutex::default(),
        }
    }
}

impl Failure {
    /// `u64::MAX` if nothing has failed. This takes no lock.
    pub fn first_spoiled(&self) -> u64 {
        self.first_spoiled.load(Ordering::Acquire)
    }

    /// How the operations up to `number` have fared so far.
    ///
    /// # Errors
    /// The first error, if it spoils any of them.
    pub fn outcome(&self, number: u64) -> Result<()> {
        if number < self.first_spoiled() { Ok(()) } else { self.check() }
    }

    /// With no error, this is one load.
    ///
    /// # Errors
    /// The first that was set.
    pub fn check(&self) -> Result<()> {
        let Some(summary) = self.summary.get() else { return Ok(()) };
        Err(self.whole.lock().error.as_ref().unwrap_or(summary).clone())
    }

    /// Spoils the operations from `number` on. Only the first error is kept.
    pub fn set(&self, number: u64, error: &Error) {
        let mut whole = self.whole.lock();
        if self.summary.set(error.without_detail()).is_ok() && !whole.is_dropped {
            whole.error = Some(error.clone());
        }
        self.first_spoiled.fetch_min(number, Ordering::AcqRel);
    }

    /// Drops the detail of the error, present or future.
    pub fn drop_detail(&self) {
        let whole =
            std::mem::replace(&mut *self.whole.lock(), Whole { error: None, is_dropped: true });
        drop_quietly(whole);
    }
}
