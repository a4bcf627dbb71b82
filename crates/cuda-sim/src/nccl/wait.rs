//! A rank's wait for its peers, and telling when it can never end.
//!
//! Cycles are found by edge chasing (Chandy, Misra and Haas, 1983). A waiting rank sends a probe after
//! all that it has to offer. A rank that still lacks something from the sender adds itself and passes
//! the probe on. One that gets its own wait back is in a cycle, whatever the timing.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::header::{Failure, ncclInvalidUsage, ncclRemoteError};
use super::peers::{Message, Peers, Probe, Side, Waiter};
use crate::Kind;

/// Most waits end sooner, and so send no probe.
const CHECK_INTERVAL: Duration = Duration::from_millis(10);

/// Why a wait has failed, and the class of finding if that is this rank's to report.
pub struct Stuck(pub Failure, pub Option<Kind>);

impl From<Failure> for Stuck {
    fn from(failure: Failure) -> Self {
        Self(failure, None)
    }
}

pub struct Wait {
    side: Side,
    waiter: Waiter,
    since: Instant,
    checked: Instant,
    /// The waits whose probes it has sent on, its own among them.
    probed_for: BTreeSet<(usize, u64)>,
    /// Noted before the mailboxes are read again, so that a last message is not missed.
    gone: BTreeSet<usize>,
}

impl Wait {
    pub fn new(side: Side, waiter: Waiter) -> Self {
        let now = Instant::now();
        Self {
            side,
            waiter,
            since: now,
            checked: now,
            probed_for: BTreeSet::new(),
            gone: BTreeSet::new(),
        }
    }

    /// Fails if the wait for the `missing` ranks is in vain. The mailboxes have just been read.
    pub fn check(
        &mut self,
        peers: &mut Peers,
        missing: &[usize],
        timeout: Duration,
    ) -> Result<(), Stuck> {
        let Waiter { rank, call, .. } = &self.waiter;
        peers.failure.clone().map_or(Ok(()), Err)?;
        if let Some(peer) = missing.iter().find(|peer| self.gone.contains(peer)) {
            let message =
                format_args!("rank {rank} waits in {call} for rank {peer}, which has gone");
            return Err(Failure::new(ncclRemoteError, message).into());
        }
        if self.since.elapsed() > timeout {
            return Err(deadlock(format!(
                "rank {rank} has waited {timeout:?} in {call}, and ranks {missing:?} have not made the \
                 matching call"
            )));
        }
        if self.checked.elapsed() < CHECK_INTERVAL {
            return Ok(());
        }
        self.checked = Instant::now();
        self.gone.extend(missing.iter().filter(|&&peer| peers.link.has_gone(peer)));

        let received: Vec<_> =
            peers.probes.extract_if(.., |probe| probe.side == self.side).collect();
        let is_waited_for =
            |it: &Probe| it.chain.last().is_some_and(|last| missing.contains(&last.rank));
        let own = Probe { side: self.side, chain: Vec::new() };
        for mut probe in received.into_iter().filter(is_waited_for).chain([own]) {
            let is_this = |it: &Waiter| (it.rank, it.serial) == (*rank, self.waiter.serial);
            if let Some(start) = probe.chain.iter().position(is_this) {
                let waits = probe.chain[start..].iter().rev();
                let waits: Vec<_> =
                    waits.map(|it| format!("rank {} in {}", it.rank, it.call)).collect();
                return Err(deadlock(format!("these wait for each other: {}", waits.join(", "))));
            }
            probe.chain.push(self.waiter.clone());
            if self.probed_for.insert((probe.chain[0].rank, probe.chain[0].serial)) {
                peers.send_to_all(&Message::Probe(probe))?;
            }
        }
        Ok(())
    }
}

fn deadlock(message: String) -> Stuck {
    Stuck(Failure::new(ncclInvalidUsage, message), Some(Kind::Deadlock))
}
