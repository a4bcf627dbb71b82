//! Running an executable for one replica, and issuing its values.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use se_base::unwind::{catch, drop_quietly};
use se_memory::{Device, Event};
use smallvec::SmallVec;
use tracing::Instrument;
use xla_literal::Shape;

use super::async_context::AsyncRunContext;
use super::context::Replica;
use super::executable::{Executable, Passing};
use super::status::{Issued, ReplicaStatus};
use crate::data::{FutureValue, Issuer, Origin};
use crate::scheduler::Scheduler;
use crate::{DeviceValue, Error, Result};

pub(crate) struct Argument {
    pub(crate) value: FutureValue,
    /// The execution that gives it, unless a caller had been told of its failure before the launch.
    pub(crate) origin: Option<Arc<Origin>>,
}

/// Receives the new value of the argument with this index, which is passed in place.
pub(crate) struct Update {
    pub(crate) index: usize,
    pub(crate) shape: Shape,
    pub(crate) issuer: Issuer,
}

pub(crate) struct ReplicaRun {
    pub(crate) executable: Arc<dyn Executable>,
    pub(crate) replica: Replica,
    /// Its number in the backend.
    pub(crate) device: usize,
    pub(crate) arguments: SmallVec<[Argument; 4]>,
    pub(crate) updates: Vec<Update>,
    pub(crate) result: Issuer,
    pub(crate) origin: Arc<Origin>,
    pub(crate) scheduler: Arc<Scheduler>,
    pub(crate) launched: Instant,
    pub(crate) status: ReplicaStatus,
    /// Whether other replicas may be waiting on the host, and must hear if this one's work fails.
    pub(crate) has_waiting_peers: bool,
}

type Values = SmallVec<[DeviceValue; 4]>;

impl ReplicaRun {
    pub(crate) async fn run(mut self) {
        let Self {
            ref executable, ref replica, ref mut arguments, ref scheduler, ref origin, ..
        } = self;
        // The name is the user's code too, and waiters depend on us.
        let name = catch("", || executable.name()).unwrap_or("?");
        let mut context =
            AsyncRunContext::new(replica, scheduler, self.device, name, self.launched);
        let mut values = Values::new();
        let attempt = {
            let (index, device) = (replica.index, &replica.device);
            let span = tracing::info_span!("execute", executable = name, replica = index, %device);
            let work = queue_work(&**executable, replica, &mut context, arguments, &mut values);
            let mut work = pin!(work.instrument(span));
            poll_fn(|task| {
                let poll = || work.as_mut().poll(task);
                let polled = origin.enter(|| catch(format_args!("executable `{name}`"), poll));
                polled.unwrap_or_else(|panic| Poll::Ready(Err(panic)))
            })
            .await
        };
        let (start, work) = context.finish();

        let cancellation = replica.cancellation.clone();
        // The replicas' results, queues and waiters all get the failure that came first.
        let attempt = attempt.map_err(|error| cancellation.cancel_with(error));
        replica.peers.iter().for_each(|peers| peers.leave(replica.index));
        if let Some(work) = work.clone().filter(|_| self.has_waiting_peers && attempt.is_ok()) {
            scheduler.workers.spawn_here(None, async move {
                let _ = work.watch().await.map_err(|error| cancellation.cancel_with(error));
            });
        }
        let timing =
            attempt.as_ref().map_err(Error::clone).map(|(_, end)| start.zip(Some(end.clone())));
        let status = self.status.clone();
        self.conclude(values, attempt.map(|(result, _)| result));
        // Last, so that a waiter finds everything released.
        status.set(Issued { timing, work });
    }

    fn conclude(self, values: Values, result: Result<DeviceValue>) {
        let outcome = result.as_ref().map(drop).map_err(Error::clone);
        if let Err(error) = &outcome {
            self.origin.fail(error);
        }
        // Either every argument has become a value, or none has. Those that are not updated go first,
        // since one may share a buffer with what is issued.
        let updated =
            |index| self.updates.binary_search_by_key(&index, |update| update.index).is_ok();
        let values =
            Vec::from_iter(values.into_iter().zip(0..).filter(|(_, index)| updated(*index)));
        let unused = Vec::from_iter(
            self.arguments.into_iter().zip(0..).filter(|(_, index)| updated(*index)),
        );
        let mut updates = self.updates.into_iter();
        for ((value, _), Update { shape, issuer, .. }) in values.into_iter().zip(&mut updates) {
            let is_whole = check_given(&value, &shape, &self.replica.device).is_ok();
            issuer.issue(if is_whole { Ok(value) } else { outcome.clone().map(|()| value) });
        }
        for ((argument, _), update) in unused.into_iter().zip(updates) {
            let passed_on = pass_on(argument, update.issuer, self.origin.clone());
            self.scheduler.workers.spawn_here(None, passed_on);
        }
        self.result.issue(result);
        self.replica.extensions.finish(&outcome);
        drop_quietly(self.executable);
    }
}

/// An execution that never started leaves the value as its previous writer does, however late that is.
async fn pass_on(argument: Argument, issuer: Issuer, origin: Arc<Origin>) {
    let value = argument.value.get().await;
    if let Some(Err(error)) = argument.origin.as_deref().map(Origin::check) {
        origin.fail(&error);
    }
    drop(argument);
    issuer.issue(value);
}

/// Gives the result, and the event that ends the work.
async fn queue_work(
    executable: &dyn Executable,
    replica: &Replica,
    context: &mut AsyncRunContext<'_>,
    arguments: &mut SmallVec<[Argument; 4]>,
    values: &mut Values,
) -> Result<(DeviceValue, Event)> {
    let mut issued = Values::new();
    for Argument { value, origin } in &*arguments {
        issued.push(replica.cancellation.unless_cancelled(value.get()).await?);
        origin.as_deref().map_or(Ok(()), Origin::check)?;
    }
    let (name, signature) = (executable.name(), executable.signature());
    for (index, (value, parameter)) in issued.iter().zip(signature.parameters()).enumerate() {
        check_given(value, &parameter.shape, &replica.device).map_err(|error| {
            error.context(format_args!("executable `{name}` taking argument {index}"))
        })?;
    }
    // This leaves a value that is donated or updated unshared.
    arguments.clear();
    *values = issued;

    for (value, parameter) in values.iter_mut().zip(signature.parameters()) {
        if parameter.passing != Passing::Shared {
            value.make_unique(context.stream().await?)?;
        }
    }
    let result = if executable.waits_on_host() {
        executable.run_async(context, values).await?
    } else {
        let context = context.without_waits().await?;
        replica.cancellation.check()?;
        replica.extensions.start(true);
        executable.run(&context, values)?
    };

    let check = |what: &str, value, declared| {
        check_given(value, declared, &replica.device)
            .map_err(|error| error.context(format_args!("executable `{name}` giving {what}")))
    };
    check("its result", &result, signature.result())?;
    for (value, parameter) in values.iter().zip(signature.parameters()) {
        if parameter.passing == Passing::InPlace {
            check("an updated argument", value, &parameter.shape)?;
        }
    }
    Ok((result, context.stream().await?.record_timed_event()?))
}

fn check_given(value: &DeviceValue, declared: &Shape, device: &Device) -> Result<()> {
    let shape = value.shape();
    declared.check_admits(shape).map_err(|error| {
        error.context(format_args!("it is {shape}, but {declared} is declared"))
    })?;
    value.check_on(device)
}
