//! Groups, and calls that have to wait for other ranks before they take effect.
//!
//! Joining waits for every rank, and a rank's first call on a channel waits for its peers' first. A
//! blocking communicator waits in the call. Any other makes progress only in `ncclCommGetAsyncError`,
//! and so queues its work as late as NCCL may.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::batch::Batch;
use super::header::*;
use super::operation::Operation;
use super::peers::{Message, Peers, Side};
use super::rank::Rank;
use super::wait::{Stuck, Wait};
use crate::code::Code;
use crate::engine::Work;
use crate::handle::Handle;

const POLL_INTERVAL: Duration = Duration::from_micros(200);

static IN_PROGRESS: Mutex<Vec<Call>> = Mutex::new(Vec::new());

thread_local! {
    static GROUP: RefCell<Group> = RefCell::default();
}

#[derive(Default)]
struct Group {
    depth: usize,
    /// At most one for each rank.
    requests: Vec<(Arc<Rank>, Request)>,
    failure: Option<Failure>,
}

pub enum Request {
    Join,
    Launch { operations: Vec<Operation>, streams: Vec<Handle> },
    Finalize,
}

struct Call {
    rank: Arc<Rank>,
    wait: Wait,
    step: Step,
}

enum Step {
    Join,
    Launch(Arc<Batch>, Vec<Handle>),
    Finalize,
}

pub fn start() {
    GROUP.with_borrow_mut(|group| group.depth += 1);
}

/// Gives `ncclSuccess`, or `ncclInProgress` if a non-blocking communicator took part.
pub fn end() -> Result<u32> {
    let outermost = GROUP.with_borrow_mut(|group| {
        let unopened = || Failure::new(ncclInvalidUsage, "ncclGroupEnd without ncclGroupStart");
        group.depth = group.depth.checked_sub(1).ok_or_else(unopened)?;
        Ok::<_, Failure>((group.depth == 0).then(|| std::mem::take(group)))
    })?;
    let Some(Group { requests, failure, .. }) = outermost else { return Ok(ncclSuccess) };
    failure.map_or(Ok(()), Err)?;
    let ranks: Vec<_> = requests.iter().map(|(rank, _)| rank.clone()).collect();
    let is_blocking = ranks.iter().all(|rank| rank.is_blocking);
    if !is_blocking && let Some(rank) = ranks.iter().find(|rank| rank.is_blocking) {
        let what = "a group has both blocking and non-blocking communicators";
        return Err(rank.violation("ncclGroupEnd", ncclInvalidArgument, what));
    }
    requests.into_iter().try_for_each(|(rank, request)| begin(rank, request))?;
    if !is_blocking {
        return Ok(ncclInProgress);
    }
    loop {
        // Each is asked every time, as one's progress may be what another waits for.
        let states: Vec<_> = ranks.iter().map(progress).collect();
        if !states.iter().flatten().any(|&state| state == ncclInProgress) {
            return states.into_iter().try_fold(ncclSuccess, |_, state| state);
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Adds what `make` gives to the open group, or else runs it as a group of its own.
pub fn add(call: &str, make: impl FnOnce() -> Result<(Arc<Rank>, Request)>) -> Result<u32> {
    start();
    let added = make().and_then(|(rank, request)| {
        let refuse = |what| Err(rank.violation(call, ncclInvalidArgument, what));
        if is_in_progress(&rank) {
            return refuse(
                "the last call is in progress until ncclCommGetAsyncError says otherwise",
            );
        }
        GROUP.with_borrow_mut(|group| {
            let known = group.requests.iter_mut().find(|(known, _)| Arc::ptr_eq(known, &rank));
            match (known, request) {
                (None, request) => group.requests.push((rank.clone(), request)),
                (
                    Some((_, Request::Launch { operations, streams })),
                    Request::Launch { operations: more, streams: stream },
                ) => {
                    operations.extend(more);
                    if !streams.contains(&stream[0]) {
                        streams.extend(stream);
                    }
                }
                _ => {
                    return refuse("the same group also initializes or finalizes the communicator");
                }
            }
            Ok(())
        })
    });
    if let Err(failure) = &added {
        GROUP.with_borrow_mut(|group| _ = group.failure.get_or_insert_with(|| failure.clone()));
    }
    let ended = end();
    added.and(ended)
}

fn is_in_progress(rank: &Arc<Rank>) -> bool {
    IN_PROGRESS.lock().iter().any(|call| Arc::ptr_eq(&call.rank, rank))
}

/// Forgets the call that a rank has in progress, if any.
pub fn cancel(rank: &Arc<Rank>) {
    IN_PROGRESS.lock().retain(|call| !Arc::ptr_eq(&call.rank, rank));
}

fn begin(rank: Arc<Rank>, request: Request) -> Result {
    let mut guard = rank.state.lock();
    let state = &mut *guard;
    let (step, name) = match request {
        Request::Join => (Step::Join, "ncclCommInitRank".to_owned()),
        Request::Finalize => (Step::Finalize, "ncclCommFinalize".to_owned()),
        Request::Launch { operations, streams } => {
            state.health()?;
            let peers = state.peers.as_mut().ok_or_else(aborted)?;
            for Operation { terms, .. } in &operations {
                for peer in terms.peers(rank.size) {
                    if state.connected.insert((peer, terms.channel())) {
                        peers.send(peer, &Message::Connect(terms.channel()), &[])?;
                    }
                }
            }
            let batch = Arc::new(Batch { rank: rank.clone(), operations });
            let name = format!("the call of {}", batch.describe());
            (Step::Launch(batch, streams), name)
        }
    };
    let wait = rank.new_wait(state, Side::Host, name);
    drop(guard);
    IN_PROGRESS.lock().push(Call { rank, wait, step });
    Ok(())
}

fn aborted() -> Failure {
    Failure::new(ncclInternalError, "the communicator was aborted during the call")
}

/// Advances the rank's call, if it has one. Gives `ncclSuccess` or `ncclInProgress`.
pub fn progress(rank: &Arc<Rank>) -> Result<u32> {
    let mut calls = IN_PROGRESS.lock();
    if let Some(index) = calls.iter().position(|call| Arc::ptr_eq(&call.rank, rank)) {
        let advanced = calls[index].advance();
        if matches!(advanced, Ok(false)) {
            return Ok(ncclInProgress);
        }
        let name = calls.swap_remove(index).name();
        if let Err(stuck) = advanced {
            let world = rank.world()?;
            let log = &mut world.lock().log;
            rank.state.lock().fail(name, stuck, log);
        }
    }
    let state = rank.state.lock();
    state.health()?;
    if state.peers.is_some() { Ok(ncclSuccess) } else { Err(aborted()) }
}

impl Call {
    fn name(&self) -> &'static str {
        match &self.step {
            Step::Join => "ncclCommInitRank",
            Step::Launch(batch, _) => batch.name(),
            Step::Finalize => "ncclCommFinalize",
        }
    }

    /// Whether the call is done.
    fn advance(&mut self) -> std::result::Result<bool, Stuck> {
        let mut state = self.rank.state.lock();
        let (last, peers) = (state.last, state.peers.as_mut().ok_or_else(aborted)?);
        peers.receive()?;
        let missing = self.step.missing(peers)?;
        if !missing.is_empty() {
            return self.wait.check(peers, &missing, self.rank.timeout).map(|()| false);
        }
        peers.probes.retain(|probe| probe.side != Side::Host);
        drop(state);
        match (&self.step, last) {
            (Step::Launch(batch, streams), _) => launch(batch, streams).map(|()| true),
            (Step::Finalize, Some(last)) => {
                let world = self.rank.world()?;
                let mut locked = world.lock();
                locked.demand(last);
                Ok(locked.is_finished(last))
            }
            _ => Ok(true),
        }
    }
}

impl Step {
    fn missing(&self, peers: &mut Peers) -> Result<Vec<usize>> {
        let Self::Launch(batch, _) = self else { return peers.link.absent() };
        let needed = batch.operations.iter().flat_map(|Operation { terms, .. }| {
            terms.peers(peers.size).map(|peer| (peer, terms.channel().opposite()))
        });
        let mut missing =
            Vec::from_iter(needed.filter(|it| !peers.connected.contains(it)).map(|it| it.0));
        missing.sort_unstable();
        missing.dedup();
        Ok(missing)
    }
}

/// Queues a batch on the first of its streams. It comes after the others' work, and holds them back.
fn launch(batch: &Arc<Batch>, streams: &[Handle]) -> std::result::Result<(), Stuck> {
    let (world, name, first) = (batch.rank.world()?, batch.name(), streams[0]);
    let misuse =
        |what, kind| Stuck(Failure::new(ncclInvalidUsage, format!("{name}: {what}")), kind);
    let mut locked = world.lock();
    if streams.iter().any(|stream| locked.streams.get(stream).is_none_or(|it| it.destroyed)) {
        let what = "its stream was destroyed before the call had taken effect";
        return Err(misuse(what, Some(crate::Kind::Contract)));
    }
    if streams.len() > 1 && streams.iter().any(|stream| locked.streams[stream].capture.is_some()) {
        return Err(misuse("the simulator captures a rank's group only on one stream", None));
    }
    let from_driver = |code: Code| Stuck::from(Failure::from(code));
    locked.health(batch.rank.device).map_err(from_driver)?;
    for other in &streams[1..] {
        let tail = locked.streams[other].tail();
        locked.enqueue(first, name.into(), Work::Nothing, Some(tail));
    }
    for work in batch.work() {
        locked.submit(first, name, work).map_err(from_driver)?;
    }
    for &other in &streams[1..] {
        let tail = locked.streams[&first].tail();
        locked.enqueue(other, name.into(), Work::Nothing, Some(tail));
    }
    Ok(())
}
