//! An execution that has been launched.

use std::fmt;
use std::time::Duration;

use se_base::block_on;
use se_base::block_on_timeout;
use se_base::sync::OnceLock;
use se_memory::PooledStream;
use smallvec::SmallVec;

use super::{ExecutionProfile, Issue};
use crate::{CancellationToken, Code, Error, GlobalDataHandle, Result};

/// A launched execution: a stream for each replica, its result's handle and its profile.
///
/// Any number of threads may wait on it. A wait ends only when every replica has stopped, and gives
/// the error of the one that failed first. Dropping it returns the streams to their pool without
/// waiting, and nobody borrows them until their work is over.
pub struct AsyncExecution {
    replicas: SmallVec<[(PooledStream, Issue); 1]>,
    result: GlobalDataHandle,
    cancellation: CancellationToken,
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
        let replicas = streams.into_iter().map(|stream| (stream, Issue::done())).collect();
        Self { profile, ..Self::launched(replicas, result, CancellationToken::new()) }
    }

    pub(crate) fn launched(
        replicas: SmallVec<[(PooledStream, Issue); 1]>,
        result: GlobalDataHandle,
        cancellation: CancellationToken,
    ) -> Self {
        Self {
            replicas,
            result,
            cancellation,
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

    /// Ends the replicas' waits on the host. One whose work is all queued still succeeds.
    pub fn cancel(&self) {
        self.cancellation.cancel();
    }

    /// Waits for every replica.
    ///
    /// # Errors
    /// The first failure, which is `Cancelled` after a cancellation that took effect.
    pub fn block_until_done(&self) -> Result<()> {
        if self.outcome.get().is_none() {
            let _span = tracing::debug_span!("block_until_done", result = %self.result).entered();
            let stop = |(stream, issue): &(PooledStream, Issue)| {
                block_on(issue.over());
                stream.block_host_until_done()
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
            let mut stops = SmallVec::new();
            for (stream, issue) in &self.replicas {
                issue.over().await;
                stops.push(stream.done().await);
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
        let stop = |(stream, issue): &(PooledStream, Issue)| {
            let _ = issue.get()?;
            stream.is_idle().map(|idle| idle.then_some(())).transpose()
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

    fn known_outcome(&self) -> Result<()> {
        self.outcome.get().and_then(|outcome| outcome.as_ref().err()).cloned().map_or(Ok(()), Err)
    }

    fn conclude(&self, stops: SmallVec<[se_memory::Result<()>; 1]>) {
        let measure = || {
            // A failure on the host is the first one of any replica, and so outranks every stream's.
            let timings = self.replicas.iter().map(|(_, issue)| issue.get().unwrap_or(Ok(None)));
            let timings = timings.collect::<Result<SmallVec<[_; 1]>>>()?;
            stops.into_iter().collect::<se_memory::Result<()>>().map_err(|error| {
                let first = self.cancellation.check().err();
                first.filter(|first| first.code() != Code::Cancelled).unwrap_or(error.into())
            })?;
            let mut profile = self.profile.clone();
            for timing in timings.into_iter().flatten() {
                profile.include(timing.before_start, timing.end.elapsed_since(&timing.start)?);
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
