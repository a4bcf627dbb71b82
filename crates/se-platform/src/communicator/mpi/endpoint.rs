//! One MPI communicator: agreeing on each operation, and then running it.
//!
//! MPI cannot cancel a transfer. So a rank first tells its peers what it is about to do and polls for
//! their word, which can time out or be aborted. Only then is MPI given the buffers.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::library::{Handle, call};
use super::mailbox::Mailbox;
use super::transfer::Transfers;
use crate::communicator::host::{Numbered, late};
use crate::communicator::pause::Pause;
use crate::{Code, CollectiveChannel, Error, RawCollective, Result};

/// How long a group goes on with its other channels after one has failed. A peer that has our offer
/// starts the transfer, and would be stuck in MPI if we withdrew while its own offer was on the way.
const LINGER: Duration = Duration::from_millis(250);

pub(super) struct Endpoint {
    transfers: Transfers,
    pub(super) timeout: Duration,
    state: Mutex<State>,
}

struct State {
    mailbox: Mailbox,
    offered: u64,
    /// While a group runs, the goodbye is left to it, since it knows what to withdraw.
    is_running: bool,
    failure: Option<Error>,
    /// The operation whose buffers MPI has, and since when.
    transferring: Option<(Numbered, Instant)>,
}

/// The operations of a group that have been offered and not started. No queue is empty.
type Unstarted = HashMap<CollectiveChannel, VecDeque<(Numbered, RawCollective)>>;

impl Endpoint {
    pub(super) fn new(transfers: Transfers, timeout: Duration) -> Self {
        let mailbox = Mailbox::new(transfers);
        let state =
            State { mailbox, offered: 0, is_running: false, failure: None, transferring: None };
        Self { transfers, timeout, state: Mutex::new(state) }
    }

    pub(super) fn health(&self) -> Result<()> {
        self.state.lock().failure.clone().map_or(Ok(()), Err)
    }

    pub(super) fn abort(&self, reason: &Error) {
        let State { mailbox, failure, is_running, .. } = &mut *self.state.lock();
        let failure = failure.get_or_insert_with(|| reason.clone());
        if !*is_running {
            mailbox.say_goodbye(Some(failure), &[]);
        }
    }

    /// For a rank that has nothing more to run.
    pub(super) fn leave(&self) {
        self.state.lock().mailbox.say_goodbye(None, &[]);
    }

    /// For a process that is exiting, while its streams' threads live on.
    pub(super) fn exit(&self, status: i32) {
        let message = format!("rank {} has exited with status {status}", self.transfers.place.rank);
        self.abort(&Error::new(Code::Aborted, message));
    }

    /// The operation that MPI has been working on for longer than the timeout, if any.
    pub(super) fn overdue(&self) -> Option<Numbered> {
        let (operation, since) = self.state.lock().transferring?;
        (since.elapsed() > self.timeout).then_some(operation)
    }

    /// Frees the communicator once every rank has said goodbye, and says whether it has.
    pub(super) fn retire(&self) -> bool {
        let State { mailbox, is_running, .. } = &mut *self.state.lock();
        let Transfers { mpi, mut communicator, .. } = self.transfers;
        let is_over = mailbox.has_said_goodbye && !*is_running;
        // SAFETY: after its goodbye a rank calls MPI only from here, and the caller stops once told.
        is_over
            && mailbox.poll().is_ok()
            && mailbox.is_finished()
            && unsafe { call!(mpi, MPI_Comm_free(&mut communicator)).is_ok() }
    }

    /// # Safety
    /// The group's memory is lent, and each count fits an `int`.
    pub(super) unsafe fn run(&self, group: &[RawCollective]) -> Result<()> {
        let (mut unstarted, mut requests) = (Unstarted::new(), Vec::new());
        let offered = self.offer(group, &mut unstarted);
        // SAFETY: the caller's contract, and we wait below for every request.
        let mut outcome =
            offered.and_then(|()| unsafe { self.start_all(&mut unstarted, &mut requests) });
        if let Err(error) = &outcome {
            let withdrawn: Vec<_> = unstarted.values().flatten().map(|(it, _)| *it).collect();
            let State { mailbox, failure, .. } = &mut *self.state.lock();
            mailbox.say_goodbye(Some(failure.get_or_insert_with(|| error.clone())), &withdrawn);
        }
        let mpi = self.transfers.mpi;
        for (operation, mut request) in requests {
            // SAFETY: the request is live.
            let wait = || unsafe { call!(mpi, MPI_Wait(&mut request, mpi.constants.no_status)) };
            outcome = outcome.and(self.transfer(operation, wait));
        }

        let State { mailbox, failure, is_running, .. } = &mut *self.state.lock();
        *is_running = false;
        *failure = failure.take().or(outcome.clone().err());
        if failure.is_some() {
            mailbox.say_goodbye(failure.as_ref(), &[]);
        }
        outcome
    }

    fn offer(&self, group: &[RawCollective], unstarted: &mut Unstarted) -> Result<()> {
        let mut state = self.state.lock();
        state.is_running = true;
        group.iter().try_for_each(|collective| {
            state.offered += 1;
            let (place, signature) = (self.transfers.place, collective.signature);
            let operation = Numbered { place, number: state.offered, signature };
            let offered =
                state.failure.clone().map_or_else(|| state.mailbox.offer(&operation), Err);
            offered.map_err(|error| error.context(operation))?;
            unstarted.entry(operation.channel()).or_default().push_back((operation, *collective));
            Ok(())
        })
    }

    /// Starts each operation as soon as its peers have offered theirs.
    ///
    /// # Safety
    /// As [`Self::run`], until the requests have completed.
    unsafe fn start_all(
        &self,
        unstarted: &mut Unstarted,
        requests: &mut Vec<(Numbered, Handle)>,
    ) -> Result<()> {
        let (pause, mut refusal) = (Pause::until(Instant::now() + self.timeout), None);
        loop {
            let fronts = unstarted.values().map(|queue| queue[0].0);
            let Some(oldest) = fronts.min_by_key(|operation| operation.number) else {
                return Ok(());
            };
            self.state.lock().mailbox.poll().map_err(|error| error.context(oldest))?;
            let (mut has_progressed, mut refused_channels) = (false, 0);
            for queue in unstarted.values_mut() {
                while let Some(&(operation, collective)) = queue.front() {
                    let accepted = self.state.lock().mailbox.accept(&operation);
                    if let Err(error) = &accepted {
                        refusal.get_or_insert((error.clone().context(operation), Instant::now()));
                        refused_channels += 1;
                    }
                    if !matches!(accepted, Ok(true)) {
                        break;
                    }
                    queue.pop_front();
                    has_progressed = true;
                    // SAFETY: the caller's contract.
                    let start = || unsafe { self.transfers.start(&collective) };
                    requests.extend(self.transfer(operation, start)?.map(|it| (operation, it)));
                }
            }
            unstarted.retain(|_, queue| !queue.is_empty());
            if let Some((error, since)) = &refusal {
                if refused_channels == unstarted.len() || since.elapsed() > LINGER {
                    return Err(error.clone());
                }
                std::thread::yield_now();
            } else if !has_progressed {
                self.health().map_err(|error| error.context(oldest))?;
                if !pause.again() {
                    let missing: Vec<_> = self.state.lock().mailbox.missing(&oldest).collect();
                    return Err(late(&missing, self.timeout).context(oldest));
                }
            }
        }
    }

    /// Makes a call that may block in MPI, where only ending the process can interrupt it.
    fn transfer<R>(&self, operation: Numbered, call: impl FnOnce() -> Result<R>) -> Result<R> {
        self.state.lock().transferring = Some((operation, Instant::now()));
        let outcome = call();
        self.state.lock().transferring = None;
        outcome.map_err(|error| error.context(operation))
    }
}
