//! An `ncclComm_t`: one rank of a communicator.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::header::{Failure, Result, ncclInvalidArgument, ncclUniqueId};
use super::link::Link;
use super::operation::Channel;
use super::peers::{Message, Peers, Side, Waiter};
use super::wait::{Stuck, Wait};
use crate::checker::Point;
use crate::code::Code;
use crate::engine::World;
use crate::log::{Log, by_host};

/// By handle. A rank that has ended stays, so that using it is a finding.
static RANKS: Mutex<BTreeMap<u64, Arc<Rank>>> = Mutex::new(BTreeMap::new());

pub struct Rank {
    world: Weak<World>,
    pub device: usize,
    pub ordinal: usize,
    pub rank: usize,
    pub size: usize,
    pub is_blocking: bool,
    pub timeout: Duration,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    /// Gone once it has been destroyed or aborted.
    pub peers: Option<Peers>,
    pub is_aborted: bool,
    pub is_finalized: bool,
    /// The asynchronous error, and when it came.
    pub failure: Option<(Failure, Instant)>,
    /// The channels that it has made a call on, by peer.
    pub connected: BTreeSet<(usize, Channel)>,
    /// The end of its newest work on any stream.
    pub last: Option<Point>,
    /// How many operations its kernels have started.
    pub started: u64,
    pub kernel: Option<Kernel>,
    waits: u64,
}

/// The kernel that has posted its inputs, and not yet written its outputs.
pub enum Kernel {
    Waiting(Wait),
    /// With the payloads for each of its operations.
    Ready(Vec<Vec<Vec<u8>>>),
    /// It has failed, and nobody has aborted it.
    Abandoned,
}

impl Rank {
    /// Gives the new rank's handle too.
    pub fn join(
        (world, device): (Arc<World>, usize),
        id: &ncclUniqueId,
        (rank, size): (usize, usize),
        is_blocking: bool,
    ) -> Result<(u64, Arc<Self>)> {
        let (ordinal, timeout) = (world.ordinals[device], world.options.nccl_timeout_or_default());
        let peers = Some(Peers::new(Link::open(id, rank, size, ordinal)?, size));
        let (world, state) =
            (Arc::downgrade(&world), Mutex::new(State { peers, ..State::default() }));
        let rank =
            Arc::new(Self { world, device, ordinal, rank, size, is_blocking, timeout, state });
        let mut ranks = RANKS.lock();
        let handle = ranks.len() as u64 + 1;
        ranks.insert(handle, rank.clone());
        Ok((handle, rank))
    }

    pub fn find(call: &str, handle: u64) -> Result<Arc<Self>> {
        let rank = RANKS.lock().get(&handle).cloned().ok_or_else(|| {
            Failure::new(ncclInvalidArgument, format_args!("{handle:#x} is not a communicator"))
        })?;
        if rank.state.lock().peers.is_none() {
            let what = "the communicator has been destroyed or aborted";
            return Err(rank.violation(call, ncclInvalidArgument, what));
        }
        Ok(rank)
    }

    pub fn world(&self) -> Result<Arc<World>> {
        Ok(self.world.upgrade().ok_or(Code::CONTEXT_IS_DESTROYED)?)
    }

    /// Reports a rule that a call broke. The caller holds neither the lease's lock nor the state's.
    pub fn violation(&self, call: &str, result: u32, what: impl Display) -> Failure {
        let failure = Failure::new(result, format_args!("{call}: {what}"));
        if let Ok(world) = self.world() {
            world.lock().log.contract(call, failure.message.clone());
        }
        failure
    }

    pub fn new_wait(&self, state: &mut State, side: Side, call: String) -> Wait {
        state.waits += 1;
        Wait::new(side, Waiter { rank: self.rank, serial: state.waits, call })
    }
}

impl State {
    pub fn health(&self) -> Result {
        self.failure.as_ref().map_or(Ok(()), |(failure, _)| Err(failure.clone()))
    }

    /// Sets the asynchronous error. A finding is reported once, and the peers are told of it.
    pub fn fail(&mut self, call: &str, Stuck(failure, kind): Stuck, log: &mut Log) {
        if self.failure.is_some() {
            return;
        }
        if let (Some(kind), Some(peers)) = (kind, &mut self.peers) {
            // First, as a finding may end the process.
            let _ = peers.send_to_all(&Message::Failure(failure.clone()));
            log.report(kind, failure.message.clone(), vec![by_host(call)], None);
        }
        self.failure = Some((failure, Instant::now()));
    }
}
