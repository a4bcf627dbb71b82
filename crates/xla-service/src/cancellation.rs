//! Asking an execution to stop.

use std::sync::Arc;

use se_base::Watched;
use se_base::sync::OnceLock;

use crate::{Code, Error, Result};

/// Tells an execution's replicas to stop waiting and to queue no more work. Clones share it.
///
/// Work that is already on a device runs to its end.
#[derive(Clone, Debug)]
pub struct CancellationToken(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    reason: OnceLock<Error>,
    waiters: Watched<()>,
}

impl CancellationToken {
    /// A token that is not cancelled.
    pub fn new() -> Self {
        Self(Arc::new(Shared { reason: OnceLock::new(), waiters: Watched::new(()) }))
    }

    /// Cancels, with [`Code::Cancelled`] as the reason.
    pub fn cancel(&self) {
        self.cancel_with(Error::new(Code::Cancelled, "the execution was cancelled"));
    }

    /// The first reason stays.
    pub(crate) fn cancel_with(&self, reason: Error) {
        if self.0.reason.set(reason).is_ok() {
            self.0.waiters.lock().wake(0);
        }
    }

    /// For loops to call between steps.
    ///
    /// # Errors
    /// The reason, once cancelled: `Cancelled`, or the error of the replica that failed first.
    pub fn check(&self) -> Result<()> {
        self.0.reason.get().map_or(Ok(()), |reason| Err(reason.clone()))
    }

    /// Completes with the reason, once cancelled.
    pub async fn cancelled(&self) -> Error {
        self.0.waiters.until(0, |_| self.check().err()).await
    }
}

impl Default for CancellationToken {
    fn default() -> Self {
        Self::new()
    }
}
