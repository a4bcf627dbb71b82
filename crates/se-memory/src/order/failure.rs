//! A stream's first error.

use se_base::sync::{Mutex, OnceLock};
use se_platform::{Error, Result};

/// A callback's error may wrap anything, even a buffer that refers back to this timeline, and a
/// timeline may be dropped under a lock. So past its stream only the code and the message are kept.
#[derive(Default)]
pub(super) struct Failure {
    lasting: OnceLock<Error>,
    original: Mutex<Original>,
}

#[derive(Default)]
struct Original {
    error: Option<Error>,
    closed: bool,
}

impl Failure {
    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        self.lasting.get().map_or(Ok(()), |lasting| Err(self.original_or(lasting)))
    }

    #[cold]
    fn original_or(&self, lasting: &Error) -> Error {
        self.original.lock().error.as_ref().unwrap_or(lasting).clone()
    }

    /// Does nothing after the first time.
    pub(super) fn set(&self, error: &Error) {
        let from_device = error.driver_code().is_some() || error.failed_step().is_some();
        let lasting = if from_device { error.clone() } else { Error::new(error.code(), error) };
        let mut original = self.original.lock();
        if self.lasting.set(lasting).is_ok() && !original.closed {
            original.error = Some(error.clone());
        }
    }

    pub(super) fn close(&self) {
        let closed = Original { error: None, closed: true };
        let original = std::mem::replace(&mut *self.original.lock(), closed);
        se_base::unwind::drop_quietly(original);
    }
}
