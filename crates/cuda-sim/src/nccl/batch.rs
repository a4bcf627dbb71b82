//! One rank's operations of a group, as they run on its device.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::header::{Failure, ncclInvalidUsage};
use super::operation::Operation;
use super::peers::{Message, Peers, Side};
use super::rank::{Kernel, Rank, State};
use super::wait::{Stuck, Wait};
use crate::Kind;
use crate::checker::{Access, Point};
use crate::code::Code;
use crate::engine::{Exchange, View, Work};
use crate::log::Log;

/// How long a kernel that has failed waits to be aborted. A real one would wait for ever.
const WAIT_FOR_ABORT: Duration = Duration::from_secs(10);

/// What an aborted kernel leaves in its outputs.
const POISON: u8 = 0xff;

pub struct Batch {
    pub rank: Arc<Rank>,
    pub operations: Vec<Operation>,
}

struct Start(Arc<Batch>);
struct Finish(Arc<Batch>);

impl Batch {
    pub fn name(&self) -> &'static str {
        match &self.operations[..] {
            [only] => only.terms.name(),
            _ => "ncclGroupEnd",
        }
    }

    pub fn describe(&self) -> String {
        match self.operations.len() {
            1 => self.operations[0].terms.to_string(),
            len => format!("a group of {len} that starts with {}", self.operations[0].terms),
        }
    }

    /// The two operations that it is on its stream.
    pub fn work(self: &Arc<Self>) -> [Work; 2] {
        [
            Work::Exchange(Arc::new(Start(self.clone()))),
            Work::Exchange(Arc::new(Finish(self.clone()))),
        ]
    }

    /// Compares the offers that have come with its own, and gives the ranks that still owe one.
    fn missing(&self, peers: &Peers, last_number: u64) -> Result<Vec<usize>, Stuck> {
        let (mut missing, mut taken) = (Vec::new(), BTreeMap::<_, usize>::new());
        let numbers = last_number + 1 - self.operations.len() as u64..;
        for (Operation { terms, .. }, number) in self.operations.iter().zip(numbers) {
            for peer in terms.peers(peers.size) {
                let key = (peer, terms.channel().opposite());
                let index = taken.entry(key).or_default();
                match peers.offers.get(&key).and_then(|offers| offers.get(*index)) {
                    None if missing.contains(&peer) => {}
                    None => missing.push(peer),
                    Some(offer) if terms.agrees_with(&offer.terms) => {}
                    Some(offer) => {
                        let message = format_args!(
                            "the ranks disagree: #{number} of rank {} is {terms}, and #{} of rank \
                             {peer} is {}",
                            self.rank.rank, offer.number, offer.terms
                        );
                        return Err(Stuck(
                            Failure::new(ncclInvalidUsage, message),
                            Some(Kind::Contract),
                        ));
                    }
                }
                *index += 1;
            }
        }
        Ok(missing)
    }

    /// Takes the payloads for each operation, if all have come.
    fn collect(
        &self,
        peers: &mut Peers,
        wait: &mut Wait,
        last_number: u64,
    ) -> Result<Option<Vec<Vec<Vec<u8>>>>, Stuck> {
        peers.receive()?;
        let missing = self.missing(peers, last_number)?;
        if !missing.is_empty() {
            return wait.check(peers, &missing, self.rank.timeout).map(|()| None);
        }
        peers.probes.retain(|probe| probe.side != Side::Device);
        let payloads = |Operation { terms, .. }: &Operation| {
            let take =
                |peer| peers.offers.get_mut(&(peer, terms.channel().opposite()))?.pop_front();
            terms.peers(self.rank.size).filter_map(take).map(|offer| offer.payload).collect()
        };
        Ok(Some(self.operations.iter().map(payloads).collect()))
    }
}

impl Exchange for Start {
    /// NCCL runs a communicator's work in the order that it was queued, on whichever streams.
    fn queued(&self, _: Point) -> Option<Point> {
        self.0.rank.state.lock().last
    }

    fn execute(&self, view: &mut View) {
        let Batch { rank, operations } = &*self.0;
        let read = |Operation { input, .. }: &Operation| match input.end - input.start {
            0 => Some(Vec::new()),
            bytes => Some(view.touch(input.start, bytes, Access::Read).ok()?.to_vec()),
        };
        // A refused access has faulted the device, and the peers hear nothing.
        let Some(inputs) = operations.iter().map(read).collect::<Option<Vec<_>>>() else { return };

        let state = &mut *rank.state.lock();
        let call = format!("#{}, {}", state.started + 1, self.0.describe());
        state.kernel = Some(Kernel::Waiting(rank.new_wait(state, Side::Device, call)));
        let Some(peers) = &mut state.peers else {
            if !state.is_aborted {
                view.fail(Code::ILLEGAL_ADDRESS, Some(Kind::UseAfterFree), DESTROYED.into());
            }
            return;
        };
        for (operation, input) in operations.iter().zip(&inputs) {
            state.started += 1;
            let offer = Message::Offer(state.started, operation.terms);
            let mut receivers = operation.terms.peers(rank.size);
            if let Err(failure) =
                receivers.try_for_each(|it| peers.send(it, &offer, operation.payload(input, it)))
            {
                return view.fail(Code::LAUNCH_FAILED, None, failure.message);
            }
        }
    }
}

const DESTROYED: &str = "its communicator has been destroyed";

impl Exchange for Finish {
    fn queued(&self, own: Point) -> Option<Point> {
        self.0.rank.state.lock().last = Some(own);
        None
    }

    fn poll(&self, log: &mut Log) {
        let state = &mut *self.0.rank.state.lock();
        let State { kernel: Some(Kernel::Waiting(wait)), peers: Some(peers), .. } = state else {
            return;
        };
        match &state.failure {
            Some((_, at)) if at.elapsed() > WAIT_FOR_ABORT.min(self.0.rank.timeout) => {
                state.kernel = Some(Kernel::Abandoned);
            }
            Some(_) => {}
            None => match self.0.collect(peers, wait, state.started) {
                Ok(Some(payloads)) => state.kernel = Some(Kernel::Ready(payloads)),
                Ok(None) => {}
                Err(stuck) => state.fail(self.0.name(), stuck, log),
            },
        }
    }

    fn is_ready(&self) -> bool {
        let state = self.0.rank.state.lock();
        state.peers.is_none() || !matches!(state.kernel, Some(Kernel::Waiting(_)))
    }

    fn execute(&self, view: &mut View) {
        let (kernel, health) = {
            let mut state = self.0.rank.state.lock();
            (state.kernel.take(), state.health())
        };
        if let (Some(Kernel::Abandoned), Err(Failure { result, message })) = (&kernel, health) {
            // A mistake of the ranks has been reported already.
            let kind = (result != ncclInvalidUsage).then_some(Kind::Deadlock);
            let reason =
                format!("it would never end, as nobody called ncclCommAbort after: {message}");
            return view.fail(Code::LAUNCH_TIMEOUT, kind, reason);
        }
        for (index, operation) in self.0.operations.iter().enumerate() {
            let (start, bytes) =
                (operation.output.start, operation.output.end - operation.output.start);
            if bytes > 0
                && let Ok(span) = view.touch(start, bytes, Access::Write)
            {
                span.write(&match &kernel {
                    Some(Kernel::Ready(payloads)) => operation.result(&payloads[index]),
                    _ => vec![POISON; bytes as usize],
                });
            }
        }
    }
}
