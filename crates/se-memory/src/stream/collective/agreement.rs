//! Comparing the calls of a communicator's ranks in this process, which NCCL would not.
//!
//! The first rank to make a call leaves it for each of the others, which compare theirs with it before
//! they queue anything. Nobody waits.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::fmt;
use std::sync::{Arc, LazyLock, Weak};

use se_base::sync::Mutex;
use se_platform::{
    CollectiveChannel, CollectiveKind, CollectiveSignature, CommunicatorId, Error, Result,
};

/// Those of the ranks that join one by one.
static BY_ID: LazyLock<Mutex<HashMap<CommunicatorId, Weak<Agreement>>>> =
    LazyLock::new(Mutex::default);

/// All that NCCL needs to be the same on every rank that takes part.
#[derive(Clone, Copy)]
pub(super) struct Call {
    pub(super) signature: CollectiveSignature,
    /// How many collectives its group has, which NCCL sorts and plans together. 0 for a send or receive.
    pub(super) group_len: usize,
    /// Which of its channel's captured calls it is, from 1, or 0. Ranks replay what they captured together.
    pub(super) captured: u64,
}

impl Call {
    fn terms(&self) -> impl Eq {
        let CollectiveSignature { kind, element, count } = self.signature;
        let kind = (kind.channel() == CollectiveChannel::Everybody).then_some(kind);
        (kind, element, count, self.group_len, self.captured)
    }
}

/// A call, with its number in its rank's sequence.
#[derive(Clone, Copy)]
struct Numbered {
    rank: usize,
    number: u64,
    call: Call,
}

impl fmt::Display for Numbered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Call { signature, group_len, captured } = self.call;
        write!(f, "rank {} has {}", self.rank, signature.numbered(self.number))?;
        if group_len > 1 {
            write!(f, " in a group of {group_len}")?;
        }
        if captured > 0 {
            write!(f, " from a graph, as its captured call {captured}")?;
        }
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct Agreement(Mutex<State>);

#[derive(Default)]
struct State {
    ranks: BTreeSet<usize>,
    /// By rank, how many calls it has made.
    made: HashMap<usize, u64>,
    /// By rank, how many calls it has captured on a channel.
    captured: HashMap<(usize, CollectiveChannel), u64>,
    /// By rank, the calls that others have made and it has yet to, oldest first.
    expected: HashMap<(usize, CollectiveChannel), VecDeque<Numbered>>,
    failure: Option<Error>,
}

impl Agreement {
    pub(super) fn with_id(id: &CommunicatorId) -> Arc<Self> {
        let mut by_id = BY_ID.lock();
        by_id.retain(|_, agreement| agreement.strong_count() > 0);
        let agreement = by_id.get(id).and_then(Weak::upgrade).unwrap_or_default();
        by_id.insert(*id, Arc::downgrade(&agreement));
        agreement
    }

    /// Every rank is added before any makes a call. Says whether it is new.
    pub(super) fn add_rank(&self, rank: usize) -> bool {
        self.0.lock().ranks.insert(rank)
    }

    /// For one that could not join.
    pub(super) fn remove_rank(&self, rank: usize) {
        let state = &mut *self.0.lock();
        state.ranks.remove(&rank);
        state.expected.retain(|&(expecting, _), _| expecting != rank);
    }

    pub(super) fn health(&self) -> Result<()> {
        self.0.lock().failure.clone().map_or(Ok(()), Err)
    }

    /// Gives a call its place among those that `rank` has captured.
    pub(super) fn capture(&self, rank: usize, call: Call) -> Call {
        let state = &mut *self.0.lock();
        let count = state.captured.entry((rank, call.signature.kind.channel())).or_default();
        *count += 1;
        Call { captured: *count, ..call }
    }

    /// Counts calls that `rank` is about to queue. If it then does not, the communicator must end.
    pub(super) fn check(&self, rank: usize, calls: impl IntoIterator<Item = Call>) -> Result<()> {
        let state = &mut *self.0.lock();
        state.failure.clone().map_or(Ok(()), Err)?;
        let agreed = calls.into_iter().try_for_each(|call| state.pair_up(rank, call));
        agreed.inspect_err(|error| state.failure = Some(error.clone()))
    }
}

impl State {
    fn pair_up(&mut self, rank: usize, call: Call) -> Result<()> {
        let Self { ranks, made, expected, .. } = self;
        let number = made.entry(rank).or_default();
        *number += 1;
        let own = Numbered { rank, number: *number, call };
        let mut pair_on = |channel| {
            if let Some(other) = expected.get_mut(&(rank, channel)).and_then(VecDeque::pop_front) {
                return match other.call.terms() == call.terms() {
                    true => Ok(()),
                    false => {
                        Err(Error::invalid(format_args!("the ranks disagree: {own}, and {other}")))
                    }
                };
            }
            let (peers, theirs) = match channel {
                CollectiveChannel::Everybody => (ranks.range(..), channel),
                CollectiveChannel::To(peer) => {
                    (ranks.range(peer..=peer), CollectiveChannel::From(rank))
                }
                CollectiveChannel::From(peer) => {
                    (ranks.range(peer..=peer), CollectiveChannel::To(rank))
                }
            };
            for key in peers.map(|&peer| (peer, theirs)).filter(|&key| key != (rank, channel)) {
                expected.entry(key).or_default().push_back(own);
            }
            Ok(())
        };
        pair_on(call.signature.kind.channel())?;
        // To NCCL an all-to-all is sends and receives, which pair up in order with any others.
        if call.signature.kind != CollectiveKind::AllToAll {
            return Ok(());
        }
        ranks.iter().try_for_each(|&peer| {
            pair_on(CollectiveChannel::To(peer))
                .and_then(|()| pair_on(CollectiveChannel::From(peer)))
        })
    }
}
