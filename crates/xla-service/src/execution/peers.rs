//! Collectives among the replicas of one execution.
//!
//! The replicas meet on the host, holding no thread and no stream, and the last to arrive queues the
//! collective for all of them. So no device waits for a replica that is late, has failed or was
//! cancelled: that one's peers wait where they hear of it.

use std::any::Any;
use std::sync::Arc;

use se_base::Watched;
use se_base::sync::Mutex;
use se_memory::{Collective, Communicator, Device, Event, PlatformKind};

use super::{AsyncRunContext, Extension};
use crate::scheduler::{Ranks, Scheduler};
use crate::{Code, Error, Result};

/// One replica's buffers for a group of collectives, and what to do with them.
#[doc(hidden)]
pub trait CollectivePart: Any + Send {
    /// Refuses a peer's part that does not go with this one.
    fn check_agrees(&self, other: &Self) -> Result<()>;

    /// The work that writes what it reads.
    fn writers(&self) -> Vec<Event>;

    /// Its operations.
    fn collectives(&mut self) -> Result<Vec<Collective<'_>>>;
}

/// Given to a replica, it is the rank that the replica's collective steps act as.
impl Extension for Communicator {
    fn finish(&mut self, outcome: &Result<()>) {
        if let Err(error) = outcome {
            self.abort(error.clone());
        }
    }
}

pub(crate) struct Peers {
    devices: Vec<Device>,
    scheduler: Arc<Scheduler>,
    /// The part of each replica that waits. One that gives up takes its own back.
    parts: Vec<Mutex<Option<Box<dyn Any + Send>>>>,
    state: Watched<State>,
}

#[derive(Default)]
struct State {
    /// How many collectives have been queued.
    round: u64,
    arrived: usize,
    /// The end of the last one on each device.
    events: Vec<Event>,
    /// Why no other can be.
    failure: Option<Error>,
}

impl Peers {
    pub(crate) fn new(devices: Vec<Device>, scheduler: Arc<Scheduler>) -> Self {
        let parts = devices.iter().map(|_| Mutex::new(None)).collect();
        Self { devices, scheduler, parts, state: Watched::new(State::default()) }
    }

    /// For a replica that queues nothing more.
    pub(super) fn leave(&self, replica: usize) {
        let message = format!("replica {replica} has ended without coming to this collective");
        self.fail(Error::new(Code::FailedPrecondition, message));
    }

    fn fail(&self, error: Error) {
        let mut state = self.state.lock();
        state.failure.get_or_insert_with(|| error.clone());
        state.wake(0);
    }

    async fn meet<P: CollectivePart>(&self, context: &mut AsyncRunContext<'_>) -> Result<Event> {
        let (round, is_last) = {
            let mut state = self.state.lock();
            state.failure.clone().map_or(Ok(()), Err)?;
            state.arrived += 1;
            (state.round, state.arrived == self.parts.len())
        };
        let replica = context.replica();
        if !is_last {
            let queued = self.state.until(0, |state| match state.round > round {
                true => Some(Ok(state.events[replica].clone())),
                false => state.failure.clone().map(Err),
            });
            return context.wait(queued).await;
        }
        let communicators = &self.scheduler.communicators;
        let ranks = match communicators.find(&self.devices) {
            Some(ranks) => ranks,
            None => context.blocking(|_| communicators.find_or_make(&self.devices)).await?,
        };
        let events = self.queue::<P>(&ranks)?;
        let mut state = self.state.lock();
        (state.round, state.arrived, state.events) = (round + 1, 0, events);
        state.wake(0);
        Ok(state.events[replica].clone())
    }

    fn queue<P: CollectivePart>(&self, ranks: &Ranks) -> Result<Vec<Event>> {
        let mut locked = Vec::from_iter(self.parts.iter().map(Mutex::lock));
        // Whoever takes a part back has set this first.
        self.state.lock().failure.clone().map_or(Ok(()), Err)?;
        let parts = locked.iter_mut().map(|part| part.as_mut()?.downcast_mut::<P>());
        let parts: Vec<_> = parts
            .collect::<Option<_>>()
            .ok_or_else(|| Error::invalid("the replicas are in different kinds of collective"))?;
        for (replica, part) in parts.iter().enumerate().skip(1) {
            let agrees = parts[0].check_agrees(part);
            agrees.map_err(|error| {
                error.context(format_args!("replicas 0 and {replica} disagree"))
            })?;
        }
        let mut group = Vec::new();
        for (part, (rank, stream)) in parts.into_iter().zip(ranks.iter()) {
            group.extend(part.collectives()?.into_iter().map(|it| (rank, stream, it)));
        }
        Communicator::submit_group(group)?;
        ranks.iter().map(|(_, stream)| stream.record_event()).collect()
    }
}

impl AsyncRunContext<'_> {
    /// The replica's rank in collectives, and how many ranks there are.
    #[doc(hidden)]
    pub fn rank(&self) -> (usize, usize) {
        match self.extension::<Communicator>() {
            Some(given) => (given.rank(), given.size()),
            None => (self.replica(), self.replica_count()),
        }
    }

    /// Queues a part's collectives once every rank has come with its own, and hands it back. The run's
    /// stream must wait for the event, if there is one, before the run ends. There are several ranks.
    #[doc(hidden)]
    pub async fn collective<P: CollectivePart>(
        &mut self,
        mut part: P,
    ) -> (P, Result<Option<Event>>) {
        if let Some(given) = self.extension::<Communicator>() {
            // NCCL may block until the other processes have called too.
            let queued = self.blocking(|context| {
                let group = part.collectives()?.into_iter();
                Communicator::submit_group(group.map(|it| (given, context.stream(), it)))
            });
            let queued = queued.await;
            return (part, queued.map(|()| None));
        }
        // A host stream can fail alone, which must not end a communicator that other executions use.
        if self.device().executor().platform().kind() == PlatformKind::Host {
            for writer in part.writers() {
                if let Err(error) = self.wait(writer.into_future()).await {
                    return (part, Err(error));
                }
            }
        }
        let peers = self.peers().expect("there are several replicas");
        let slot = &peers.parts[self.replica()];
        *slot.lock() = Some(Box::new(part));
        let queued = peers.meet::<P>(self).await.inspect_err(|error| peers.fail(error.clone()));
        let part = slot.lock().take().and_then(|part| part.downcast().ok());
        (*part.expect("only its own replica takes a part"), queued.map(Some))
    }
}
