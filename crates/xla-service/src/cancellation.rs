//! Asking an execution to stop.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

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

    /// The first reason stays, and is returned.
    pub(crate) fn cancel_with(&self, reason: Error) -> Error {
        let first = self.0.reason.get_or_init(|| reason.clone()).clone();
        self.0.waiters.lock().wake(0);
        first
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

    /// Once cancelled, `future` is not polled again, and so takes nothing that would then be lost.
    pub(crate) async fn unless_cancelled<T>(
        &self,
        future: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let (mut future, mut cancelled) = (pin!(future), pin!(self.cancelled()));
        poll_fn(|task| {
            self.check()?;
            match future.as_mut().poll(task) {
                Poll::Pending => cancelled.as_mut().poll(task).map(Err),
                ready => ready,
            }
        })
        .await
    }
}

impl Default for CancellationToken {
    fn default() -> Self {
        Self::new()
    }
}
