//! How far a replica has come.

use std::sync::Arc;
use std::time::Duration;

use se_base::Watched;
use se_memory::Event;

use crate::Result;
use crate::scheduler::QueuedWork;

#[derive(Clone)]
pub(super) struct Start {
    /// The host's time from the launch.
    pub(super) delay: Duration,
    pub(super) event: Event,
}

/// What a replica leaves when its host side is over: all its work is queued, or it has failed.
#[derive(Clone)]
pub(crate) struct Issued {
    /// The events around its work, unless the caller queued that.
    pub(super) timing: Result<Option<(Start, Event)>>,
    pub(super) work: Option<Arc<QueuedWork>>,
}

#[derive(Clone)]
pub(crate) struct ReplicaStatus(Arc<Watched<Option<Issued>>>);

impl ReplicaStatus {
    pub(crate) fn new(issued: Option<Issued>) -> Self {
        Self(Arc::new(Watched::new(issued)))
    }

    pub(super) fn set(&self, issued: Issued) {
        let mut state = self.0.lock();
        *state = Some(issued);
        state.wake(0);
    }

    pub(super) fn get(&self) -> Option<Issued> {
        self.0.lock().clone()
    }

    pub(crate) async fn issued(&self) -> Issued {
        self.0.until(0, |state| state.clone()).await
    }
}
