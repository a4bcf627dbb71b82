//! Running an executable for one replica, and reporting that its work is queued.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_lite::future::or;
use se_base::unwind::{catch, drop_quietly};
use se_base::{Watched, block_on};
use se_memory::recording::Scope;
use se_memory::{Event, Stream};
use smallvec::SmallVec;
use xla_literal::Shape;

use super::{Executable, Extensions, Passing, RunContext};
use crate::data::{FutureValue, Issuer};
use crate::{CancellationToken, Code, DeviceValue, Error, Result};

/// Events around a replica's work.
#[derive(Clone)]
pub(crate) struct Timing {
    pub(super) before_start: Duration,
    pub(super) start: Event,
    pub(super) end: Event,
}

/// Says when a replica's host side is over: all its work is queued, or it has failed.
#[derive(Clone)]
pub(crate) struct Issue(Arc<Watched<Option<Result<Option<Timing>>>>>);

impl Issue {
    pub(crate) fn pending() -> Self {
        Self(Arc::new(Watched::new(None)))
    }

    /// For work that the caller queued, which is not timed.
    pub(super) fn done() -> Self {
        Self(Arc::new(Watched::new(Some(Ok(None)))))
    }

    fn announce(&self, outcome: Result<Timing>) {
        let mut state = self.0.lock();
        *state = Some(outcome.map(Some));
        state.wake(0);
    }

    pub(super) fn get(&self) -> Option<Result<Option<Timing>>> {
        self.0.lock().clone()
    }

    pub(crate) async fn over(&self) {
        self.0.until(0, |state| state.is_some().then_some(())).await;
    }
}

pub(crate) struct Argument {
    pub(crate) future: FutureValue,
    /// Receives the updated value of an argument that is passed in place.
    pub(crate) updated: Option<Issuer>,
}

pub(crate) struct ReplicaRun {
    pub(crate) executable: Arc<dyn Executable>,
    pub(crate) stream: Stream,
    pub(crate) replica: usize,
    pub(crate) replica_count: usize,
    pub(crate) arguments: SmallVec<[Argument; 4]>,
    pub(crate) result: Issuer,
    pub(crate) extensions: Extensions,
    pub(crate) cancellation: CancellationToken,
    pub(crate) run_ahead: usize,
    pub(crate) launched: Instant,
    pub(crate) issue: Issue,
}

type Values = SmallVec<[DeviceValue; 4]>;

impl ReplicaRun {
    pub(crate) fn has_unissued_argument(&self) -> bool {
        self.arguments.iter().any(|argument| !argument.future.is_issued())
    }

    /// `is_hosted` says that other replicas may be waiting on threads of their own.
    pub(crate) fn run(mut self, is_hosted: bool) {
        let (futures, updates): (SmallVec<[_; 4]>, SmallVec<[_; 4]>) =
            self.arguments.drain(..).map(|argument| (argument.future, argument.updated)).unzip();
        // The name is the user's code too, and waiters depend on us.
        let executable = self.executable.clone();
        let name = catch("", || executable.name()).unwrap_or("?");
        let attempt =
            catch(format_args!("executable `{name}`"), || self.queue_work(futures)).flatten();
        drop(executable);
        if attempt.is_ok() && is_hosted && self.replica_count > 1 {
            self.cancel_others_on_device_failure();
        }
        self.conclude(updates, attempt);
    }

    /// For a replica that cannot be started.
    pub(crate) fn fail(mut self, error: Error) {
        let updates = self.arguments.drain(..).map(|argument| argument.updated).collect();
        self.conclude(updates, Err(error));
    }

    fn queue_work(
        &self,
        futures: SmallVec<[FutureValue; 4]>,
    ) -> Result<(Values, DeviceValue, Timing)> {
        let (name, signature) = (self.executable.name(), self.executable.signature());
        let (replica, device) = (self.replica, self.stream.device());
        let _span = tracing::info_span!("execute", executable = name, replica, %device).entered();
        // Each future is dropped as it is read, which leaves a donated value unshared.
        let mut values = futures
            .into_iter()
            .map(|future| self.await_argument(&future))
            .collect::<Result<Values>>()?;
        self.cancellation.check()?;
        self.stream.set_name("executions");
        let scope = Scope::enter(&self.stream, name);
        let (before_start, start) = (self.launched.elapsed(), self.stream.record_timed_event()?);
        for (value, parameter) in values.iter_mut().zip(signature.parameters()) {
            if parameter.passing != Passing::Shared {
                value.make_unique(&self.stream)?;
            }
        }

        let context = RunContext {
            stream: &self.stream,
            replica: self.replica,
            replica_count: self.replica_count,
            cancellation: &self.cancellation,
            extensions: &self.extensions,
            run_ahead: self.run_ahead,
            iterations: RefCell::default(),
        };
        let result = self.executable.run(&context, &mut values)?;

        self.check_given("its result", &result, signature.result())?;
        for (value, parameter) in values.iter().zip(signature.parameters()) {
            if parameter.passing == Passing::InPlace {
                self.check_given("an updated argument", value, &parameter.shape)?;
            }
        }
        drop(scope);
        let end = self.stream.record_timed_event()?;
        Ok((values, result, Timing { before_start, start, end }))
    }

    fn await_argument(&self, future: &FutureValue) -> Result<DeviceValue> {
        future.peek().unwrap_or_else(|| {
            block_on(or(future.get(), async { Err(self.cancellation.cancelled().await) }))
        })
    }

    fn check_given(&self, what: &str, value: &DeviceValue, declared: &Shape) -> Result<()> {
        let name = self.executable.name();
        if value.shape() != declared {
            let message = format!(
                "executable `{name}` gave {what} the shape {}, but declares {declared}",
                value.shape()
            );
            return Err(Error::new(Code::InvalidArgument, message));
        }
        value
            .check_on(self.stream.device())
            .map_err(|error| error.context(format_args!("executable `{name}` giving {what}")))
    }

    fn cancel_others_on_device_failure(&self) {
        let cancellation = self.cancellation.clone();
        let watching = self.stream.on_complete(move |status| {
            if let Err(error) = status {
                cancellation.cancel_with(error.into());
            }
            Ok(())
        });
        if let Err(error) = watching {
            self.cancellation.cancel_with(error.into());
        }
    }

    /// Lets go of everything before announcing, so that a waiter finds it all released.
    fn conclude(
        self,
        updates: SmallVec<[Option<Issuer>; 4]>,
        attempt: Result<(Values, DeviceValue, Timing)>,
    ) {
        let Self {
            executable, stream, result: result_issuer, extensions, cancellation, issue, ..
        } = self;
        let outcome = match attempt {
            Ok((values, result, timing)) => {
                let updated: Values = values
                    .into_iter()
                    .zip(&updates)
                    .filter_map(|(value, update)| update.is_some().then_some(value))
                    .collect();
                updates
                    .into_iter()
                    .flatten()
                    .zip(updated)
                    .for_each(|(update, value)| update.issue(Ok(value)));
                result_issuer.issue(Ok(result));
                Ok(timing)
            }
            Err(error) => {
                // The replicas' results, queues and waiters all get the failure that came first.
                cancellation.cancel_with(error.clone());
                let error = cancellation.check().err().unwrap_or(error);
                updates
                    .into_iter()
                    .flatten()
                    .chain([result_issuer])
                    .for_each(|issuer| issuer.issue(Err(error.clone())));
                Err(error)
            }
        };
        extensions.finish(&outcome.as_ref().map(drop).map_err(Error::clone));
        drop_quietly((executable, stream));
        issue.announce(outcome);
    }
}
