//! Ranks that are host devices of one process.
//!
//! A rank's stream offers its part and waits. The last rank to arrive moves the data for all.

mod transfer;

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use se_base::sync::{Condvar, Instant, Mutex};

use super::host::{HostRank, Numbered, disagreement, late, left};
use super::{CommunicatorId, Place};
use crate::{CollectiveChannel, Error, RawCollective, Result};

/// The communicators that some rank has joined and not yet dropped.
static BY_ID: LazyLock<Mutex<HashMap<CommunicatorId, Weak<Shared>>>> =
    LazyLock::new(Mutex::default);

pub(super) struct Replica {
    shared: Arc<Shared>,
    place: Place,
    timeout: Duration,
}

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    ranks: Vec<RankState>,
    /// Once this is set, no more offers are paired.
    failure: Option<Error>,
}

#[derive(Default)]
struct RankState {
    has_joined: bool,
    has_left: bool,
    offered: u64,
    /// The offers that nobody has paired yet. No queue is empty.
    waiting: HashMap<CollectiveChannel, VecDeque<Offer>>,
    /// How many of its offers some thread is moving the data of.
    moving: usize,
}

#[derive(Clone, Copy)]
struct Offer {
    operation: Numbered,
    collective: RawCollective,
}

impl Replica {
    /// Joins as `count` ranks from `first` on, and waits for the rest.
    pub(super) fn join(
        id: &CommunicatorId,
        first: Place,
        count: usize,
        timeout: Duration,
    ) -> Result<Vec<Self>> {
        let shared = Shared::with_id(id, first.size);
        let own = first.rank..first.rank + count;
        let (mut state, deadline) = (shared.state.lock(), Instant::now() + timeout);
        let size = state.ranks.len();
        let mut outcome = if size != first.size {
            Err(Error::invalid(format_args!("another rank says that there are {size}")))
        } else if state.ranks[own.clone()].iter().any(|rank| rank.has_joined) {
            Err(Error::invalid("that rank has joined already"))
        } else {
            state.ranks[own.clone()].iter_mut().for_each(|rank| rank.has_joined = true);
            Ok(())
        };
        shared.changed.notify_all();
        let absent =
            |state: &State| Vec::from_iter((0..size).filter(|&r| !state.ranks[r].has_joined));
        while !absent(&state).is_empty() {
            match (&outcome, &state.failure) {
                (_, Some(failure)) => return outcome.and(Err(failure.clone())),
                (Err(error), _) => {
                    state.failure = Some(error.clone().context(first));
                    shared.changed.notify_all();
                }
                _ if Instant::now() >= deadline => outcome = Err(late(&absent(&state), timeout)),
                _ => _ = shared.changed.wait_until(&mut state, deadline),
            }
        }
        drop(state);
        let replica = |rank| Self { shared: shared.clone(), place: Place { rank, size }, timeout };
        outcome.map(|()| own.map(replica).collect())
    }
}

impl Shared {
    fn with_id(id: &CommunicatorId, size: usize) -> Arc<Self> {
        let mut by_id = BY_ID.lock();
        by_id.retain(|_, shared| shared.strong_count() > 0);
        by_id.get(id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let ranks = (0..size).map(|_| RankState::default()).collect();
            let state = Mutex::new(State { ranks, failure: None });
            let shared = Arc::new(Self { state, changed: Condvar::new() });
            by_id.insert(*id, Arc::downgrade(&shared));
            shared
        })
    }
}

impl State {
    /// Adds an offer. If it was the last that its operation lacked, takes out all of them.
    fn offer(&mut self, place: Place, collective: RawCollective) -> Option<Vec<Offer>> {
        let own = &mut self.ranks[place.rank];
        own.offered += 1;
        let operation = Numbered { place, number: own.offered, signature: collective.signature };
        let channel = operation.channel();
        own.waiting.entry(channel).or_default().push_back(Offer { operation, collective });
        if self.failure.is_some() || self.missing(&operation).next().is_some() {
            return None;
        }

        let (peers, theirs) = channel.peers(place);
        let own = (channel != CollectiveChannel::Everybody).then_some((place.rank, channel));
        let parties = own.into_iter().chain(peers.map(|peer| (peer, theirs)));
        let first_offer = |(rank, channel): (usize, _)| self.ranks[rank].waiting[&channel][0];
        let offers: Vec<_> = parties.map(first_offer).collect();
        let mut operations = offers.iter().map(|offer| offer.operation);
        if let Some(other) = operations.find(|other| other.terms() != operation.terms()) {
            let error = disagreement(other.place.rank, other.signature.numbered(other.number));
            self.failure = Some(error.context(operation));
            return None;
        }
        for Offer { operation, .. } in &offers {
            let (rank, channel) = (&mut self.ranks[operation.place.rank], operation.channel());
            rank.moving += 1;
            let queue = rank.waiting.entry(channel).or_default();
            queue.pop_front();
            if queue.is_empty() {
                rank.waiting.remove(&channel);
            }
        }
        Some(offers)
    }

    /// The ranks that an operation at the front of its channel is waiting for.
    fn missing(&self, operation: &Numbered) -> impl Iterator<Item = usize> {
        let (peers, theirs) = operation.channel().peers(operation.place);
        peers.filter(move |&peer| !self.ranks[peer].waiting.contains_key(&theirs))
    }

    /// The first operation on each of a rank's channels.
    fn fronts(&self, rank: usize) -> impl Iterator<Item = Numbered> {
        self.ranks[rank].waiting.values().map(|offers| offers[0].operation)
    }

    /// An operation of `rank` that waits for a rank which will never come.
    fn stranded(&self, rank: usize) -> Option<(Numbered, usize)> {
        self.fronts(rank).find_map(|operation| {
            Some((operation, self.missing(&operation).find(|&peer| self.ranks[peer].has_left)?))
        })
    }
}

impl HostRank for Replica {
    unsafe fn run(&self, group: &[RawCollective]) -> Result<()> {
        let (Shared { state, changed }, rank) = (&*self.shared, self.place.rank);
        let mut locked = state.lock();
        let paired: Vec<_> = group.iter().filter_map(|it| locked.offer(self.place, *it)).collect();
        if !paired.is_empty() {
            drop(locked);
            for offers in &paired {
                let parts: Vec<_> = offers.iter().map(|offer| offer.collective).collect();
                // SAFETY: each rank lent its memory, and waits here while `moving` counts it.
                unsafe { transfer::run(&parts) };
            }
            locked = state.lock();
            for offer in paired.iter().flatten() {
                locked.ranks[offer.operation.place.rank].moving -= 1;
            }
            changed.notify_all();
        }

        let deadline = Instant::now() + self.timeout;
        loop {
            let oldest = locked.fronts(rank).min_by_key(|operation| operation.number);
            match (oldest, locked.failure.clone()) {
                _ if locked.ranks[rank].moving > 0 => changed.wait(&mut locked),
                (None, _) => return Ok(()),
                (Some(oldest), Some(failure)) => {
                    locked.ranks[rank].waiting.clear();
                    changed.notify_all();
                    let is_named = failure.to_string().starts_with(&oldest.to_string());
                    return Err(if is_named { failure } else { failure.context(oldest) });
                }
                (Some(oldest), None) => {
                    if let Some((operation, peer)) = locked.stranded(rank) {
                        locked.failure = Some(left(peer).context(operation));
                    } else if Instant::now() >= deadline {
                        let missing: Vec<_> = locked.missing(&oldest).collect();
                        locked.failure = Some(late(&missing, self.timeout).context(oldest));
                    } else {
                        changed.wait_until(&mut locked, deadline);
                    }
                }
            }
        }
    }

    fn health(&self) -> Result<()> {
        self.shared.state.lock().failure.clone().map_or(Ok(()), Err)
    }

    fn abort(&self, reason: &Error) {
        self.shared.state.lock().failure.get_or_insert_with(|| reason.clone());
        self.shared.changed.notify_all();
    }
}

/// Queued work and graphs hold the replica, so this comes after the rank's last offer.
impl Drop for Replica {
    fn drop(&mut self) {
        self.shared.state.lock().ranks[self.place.rank].has_left = true;
        self.shared.changed.notify_all();
    }
}
