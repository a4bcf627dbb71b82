//! The four forms of a wait. Each operation is written once, as a future.

use std::time::Duration;

use se_base::block_on_timeout;
use se_memory::Event;

use crate::{Code, Error, Result};

#[derive(Clone, Copy)]
pub(crate) enum Wait {
    Blocking,
    Try,
    Timeout(Duration),
    Async,
}

impl Wait {
    /// Runs an operation on this thread. `wanted` says what it would be waiting for.
    pub(crate) fn block_on<T>(
        self,
        wanted: &str,
        operation: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let timeout = match self {
            Self::Blocking | Self::Async => None,
            Self::Try => Some(Duration::ZERO),
            Self::Timeout(timeout) => Some(timeout),
        };
        let _span = tracing::trace_span!("queue_wait", wanted).entered();
        block_on_timeout(operation, timeout).unwrap_or_else(|| {
            Err(match self {
                Self::Timeout(timeout) => {
                    Error::new(Code::DeadlineExceeded, format!("no {wanted} within {timeout:?}"))
                }
                _ => Error::new(Code::Unavailable, format!("no {wanted} now")),
            })
        })
    }

    /// Only a wait that may be given up needs the stream's completion thread.
    pub(super) async fn for_event(self, event: Event) -> Result<()> {
        match self {
            Self::Blocking => event.wait()?,
            Self::Try if event.is_complete()? => {}
            Self::Try => std::future::pending().await,
            Self::Timeout(_) | Self::Async => event.await?,
        }
        Ok(())
    }
}
