//! The four forms of a wait. Each operation is written once, as a future.

use std::time::Duration;

use futures_lite::future::or;
use se_base::block_on_timeout;
use se_memory::Event;

use crate::{Code, Error, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wait {
    Blocking,
    Try,
    Timeout(Duration),
    Async,
}

impl Wait {
    /// Runs an operation on this thread. `wanted` says what it would be waiting for.
    pub(super) fn block_on<T>(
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

    /// Whether the event completed before it became `needless`. The blocking form sleeps in the
    /// driver, where nothing interrupts it, and so needs no completion thread.
    pub(super) async fn for_event(
        self,
        event: Event,
        needless: impl Future<Output = ()>,
    ) -> Result<bool> {
        match self {
            Self::Blocking => event.wait().map(|()| true),
            Self::Try if event.is_complete()? => Ok(true),
            Self::Try => std::future::pending().await,
            Self::Timeout(_) | Self::Async => {
                let give_up = async {
                    needless.await;
                    Ok(false)
                };
                or(async { event.await.map(|()| true) }, give_up).await
            }
        }
    }
}
