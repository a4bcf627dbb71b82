//! The four forms of a wait. Each operation is written once, as a future.

use std::time::Duration;

use se_base::block_on_timeout;
use se_memory::Event;

use crate::{Code, Error, Result};

#[derive(Clone, Copy)]
pub(crate) enum Patience {
    Forever,
    Never,
    For(Duration),
    Async,
}

impl Patience {
    /// Runs an operation on this thread. `wanted` says what it would be waiting for.
    pub(crate) fn block_on<T>(
        self,
        wanted: &str,
        operation: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let timeout = match self {
            Self::Forever | Self::Async => None,
            Self::Never => Some(Duration::ZERO),
            Self::For(timeout) => Some(timeout),
        };
        let _span = tracing::trace_span!("queue_wait", wanted).entered();
        block_on_timeout(operation, timeout).unwrap_or_else(|| {
            Err(match self {
                Self::For(timeout) => {
                    Error::new(Code::DeadlineExceeded, format!("no {wanted} within {timeout:?}"))
                }
                _ => Error::new(Code::Unavailable, format!("no {wanted} now")),
            })
        })
    }

    /// Only a wait that may be given up needs the stream's completion thread.
    pub(super) async fn wait_for(self, event: Event) -> Result<()> {
        match self {
            Self::Forever => event.wait()?,
            Self::Never if event.is_complete()? => {}
            Self::Never => std::future::pending().await,
            Self::For(_) | Self::Async => event.await?,
        }
        Ok(())
    }
}
