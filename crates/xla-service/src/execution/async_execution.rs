//! An execution that has been launched.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use se_base::sync::OnceLock;
use se_base::{block_on, block_on_timeout};
use se_memory::PooledStream;
use smallvec::SmallVec;

use super::ExecutionProfile;
use super::status::{Issued, ReplicaStatus};
use crate::data::Origin;
use crate::scheduler::QueuedWork;
use crate::{CancellationToken, Code, Error, GlobalDataHandle, Result};

/// A launched execution: its replicas, its result's handle and its profile.
///
/// Any number of threads may wait on it. A wait ends only when every replica has stopped, and gives
/// the error of the one that failed first. Each stream goes back to its pool once its work is seen to
/// have stopped. Dropping the execution does not wait.
pub struct AsyncExecution {
    replicas: SmallVec<[ReplicaStatus; 1]>,
    result: GlobalDataHandle,
    cancellation: CancellationToken,
    origin: Arc<Origin>,
    /// What was known at launch.
    profile: ExecutionProfile,
    outcome: OnceLock<Result<ExecutionProfile>>,
}

impl AsyncExecution {
    /// Holds streams on which the caller has already queued the work.
    pub fn new(
        streams: impl IntoIterator<Item = PooledStream>,
        profile: ExecutionProfile,
        result: GlobalDataHandle,
    ) -> Self {
        let issued = |stream| Issued { timing: Ok(None), work: Some(QueuedWork::on(stream)) };
        let replicas = streams.into_iter().map(|it| ReplicaStatus::new(Some(issued(it)))).collect();
        Self {
            profile,
            ..Self::launched(replicas, result, CancellationToken::new(), Origin::on(None))
        }
    }

    pub(crate) fn launched(
        replicas: SmallVec<[ReplicaStatus; 1]>,
        result: GlobalDataHandle,
        cancellation: CancellationToken,
        origin: Arc<Origin>,
    ) -> Self {
        Self {
            replicas,
            result,
            cancellation,
            origin,
            profile: ExecutionProfile::default(),
            outcome: OnceLock::new(),
        }
    }

    /// The result's handle. It can be another execution's argument before this one ends.
    pub fn result(&self) -> GlobalDataHandle {
        self.result
    }

    /// The profile. It has measured times once a wait has succeeded.
    pub fn profile(&self) -> &ExecutionProfile {
        self.outcome.get().and_then(|outcome| outcome.as_ref().ok()).unwrap_or(&self.profile)
    }

    /// Stops the replicas from queueing more work. One whose work is all queued still succeeds.
    pub fn cancel(&self) {
        self.cancellation.cancel();
    }

    /// Waits for every replica.
    ///
    /// # Errors
    /// The first failure, which is `Cancelled` after a cancellation that took effect, or
    /// `FailedPrecondition` if the calling execution would wait for itself.
    pub fn block_until_done(&self) -> Result<()> {
        if self.outcome.get().is_none() {
            let _span = tracing::debug_span!("block_until_done", result = %self.result).entered();
            self.check_wait()?;
            let stop = |replica: &ReplicaStatus| {
                block_on(replica.issued()).work.map_or(Ok(()), |work| work.wait())
            };
            self.conclude(self.replicas.iter().map(stop).collect());
        }
        self.known_outcome()
    }

    /// [`Self::block_until_done`] for any async executor. Dropping the future affects nothing.
    ///
    /// # Errors
    /// As [`Self::block_until_done`].
    pub async fn done(&self) -> Result<()> {
        if self.outcome.get().is_none() {
            self.check_wait()?;
            let mut stops = SmallVec::new();
            for replica in &self.replicas {
                if let Some(work) = replica.issued().await.work {
                    stops.push(work.outcome().await);
                }
            }
            self.conclude(stops);
        }
        self.known_outcome()
    }

    /// Waits for every replica, but no longer than `timeout`. The execution goes on after a timeout.
    ///
    /// # Errors
    /// `DeadlineExceeded`, or as [`Self::block_until_done`].
    pub fn block_until_done_timeout(&self, timeout: Duration) -> Result<()> {
        block_on_timeout(self.done(), Some(timeout)).unwrap_or_else(|| {
            Err(Error::new(
                Code::DeadlineExceeded,
                format!("the execution did not finish within {timeout:?}"),
            ))
        })
    }

    /// Whether every replica has stopped, so that a wait would return at once.
    pub fn is_done(&self) -> bool {
        if self.origin.check_process().is_err() {
            return true;
        }
        let stop = |replica: &ReplicaStatus| {
            replica.get()?.work.map_or(Some(Ok(())), |work| work.try_outcome())
        };
        if self.outcome.get().is_none()
            && let Some(stops) = self.replicas.iter().map(stop).collect()
        {
            self.conclude(stops);
        }
        self.is_concluded()
    }

    pub(crate) fn is_concluded(&self) -> bool {
        self.outcome.get().is_some()
    }

    fn check_wait(&self) -> Result<()> {
        self.origin.check_wait(format_args!("the execution that gives {}", self.result))
    }

    fn known_outcome(&self) -> Result<()> {
        let Some(Err(error)) = self.outcome.get() else { return Ok(()) };
        if error.code() != Code::Cancelled {
            let _ = self.origin.report();
        }
        Err(error.clone())
    }

    fn conclude(&self, stops: SmallVec<[Result<()>; 1]>) {
        let measure = || {
            // A failure on the host is the first one of any replica, and so outranks every stream's.
            let timings = self.replicas.iter().filter_map(|replica| Some(replica.get()?.timing));
            let timings = timings.collect::<Result<SmallVec<[_; 1]>>>()?;
            stops.into_iter().collect::<Result<()>>().map_err(|error| {
                let first = self.cancellation.check().err();
                first.filter(|first| first.code() != Code::Cancelled).unwrap_or(error)
            })?;
            let mut profile = self.profile.clone();
            for (start, end) in timings.into_iter().flatten() {
                profile.include(start.delay, end.elapsed_since(&start.event)?);
            }
            Ok(profile)
        };
        let _ = self.outcome.set(measure());
    }
}

impl fmt::Debug for AsyncExecution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "AsyncExecution({} replicas giving {}, ", self.replicas.len(), self.result)?;
        match self.outcome.get() {
            None => write!(f, "not known to be done)"),
            Some(Ok(profile)) => write!(f, "done: {profile})"),
            Some(Err(error)) => write!(f, "failed: {error})"),
        }
    }
}
