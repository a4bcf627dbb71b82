//! A stream's first error, and which of its operations that spoils.

use se_base::sync::atomic::{AtomicU64, Ordering};
use se_base::sync::{Mutex, OnceLock};
use se_platform::{Error, Result};

pub(super) struct Failure {
    /// The first number whose result cannot be trusted. It is lowered only after the error is set.
    from: AtomicU64,
    /// The error without its detail. That may be anything of the user's, even a buffer that refers back
    /// to this timeline, so it must not last as long as the timeline does.
    summary: OnceLock<Error>,
    whole: Mutex<Whole>,
}

#[derive(Default)]
struct Whole {
    error: Option<Error>,
    is_stream_dropped: bool,
}

impl Failure {
    pub(super) fn new() -> Self {
        Self { from: AtomicU64::new(u64::MAX), summary: OnceLock::new(), whole: Mutex::default() }
    }

    #[inline]
    pub(super) fn first(&self) -> Result<()> {
        let Some(summary) = self.summary.get() else { return Ok(()) };
        Err(self.whole.lock().error.as_ref().unwrap_or(summary).clone())
    }

    #[inline]
    pub(super) fn spares(&self, number: u64) -> bool {
        number < self.from.load(Ordering::Acquire)
    }

    #[inline]
    pub(super) fn outcome(&self, number: u64) -> Result<()> {
        if self.spares(number) { Ok(()) } else { self.first() }
    }

    /// Only the first error is kept.
    pub(super) fn set(&self, from: u64, error: &Error) {
        let mut whole = self.whole.lock();
        if self.summary.set(error.without_detail()).is_ok() && !whole.is_stream_dropped {
            whole.error = Some(error.clone());
        }
        self.from.fetch_min(from, Ordering::AcqRel);
    }

    pub(super) fn drop_detail(&self) {
        let none = Whole { error: None, is_stream_dropped: true };
        let whole = std::mem::replace(&mut *self.whole.lock(), none);
        se_base::unwind::drop_quietly(whole);
    }
}
