//! A rank's messages to and from its peers. Nothing here blocks.

use std::collections::VecDeque;
use std::ffi::c_int;

use bytemuck::Zeroable;

use super::library::{Handle, call};
use super::message::{Message, QUEUES, queue_of};
use super::transfer::Transfers;
use crate::communicator::host::Numbered;
use crate::{CollectiveChannel, Error, Result};

const MESSAGE_TAG: c_int = 0;
const MESSAGE_BYTES: c_int = size_of::<Message>() as c_int;

pub(super) struct Mailbox {
    link: Transfers,
    peers: Vec<Peer>,
    /// MPI reads each message until its request completes.
    outgoing: VecDeque<(Handle, Box<Message>)>,
    pub(super) has_said_goodbye: bool,
}

#[derive(Default)]
struct Peer {
    offers: [VecDeque<Message>; QUEUES],
    goodbye: Option<Box<Message>>,
}

impl Mailbox {
    pub(super) fn new(link: Transfers) -> Self {
        let peers = (0..link.place.size).map(|_| Peer::default()).collect();
        Self { link, peers, outgoing: VecDeque::new(), has_said_goodbye: false }
    }

    fn send(&mut self, peer: usize, message: Message) -> Result<()> {
        let Transfers { mpi, communicator, .. } = self.link;
        let (message, mut request) = (Box::new(message), Handle::default());
        let (from, byte, peer) = ((&raw const *message).cast(), mpi.constants.uint8, peer as c_int);
        // SAFETY: the message is kept until the request has completed.
        unsafe {
            call!(
                mpi,
                MPI_Isend(from, MESSAGE_BYTES, byte, peer, MESSAGE_TAG, communicator, &mut request)
            )
        }?;
        self.outgoing.push_back((request, message));
        Ok(())
    }

    /// Sorts what has arrived, and lets go of what has been sent.
    pub(super) fn poll(&mut self) -> Result<()> {
        let Transfers { mpi, communicator: own, .. } = self.link;
        let (any, byte, status) =
            (mpi.constants.any_source, mpi.constants.uint8, mpi.constants.no_status);
        // SAFETY: a request stays in the queue only while it is live.
        while self.outgoing.front_mut().map_or(Ok(false), |(it, _)| unsafe { mpi.test(it) })? {
            self.outgoing.pop_front();
        }
        // A probe may only fetch messages from the transport, for the next one to find.
        let mut misses = 0;
        while misses < 2 {
            let (mut has_arrived, mut message) = (0, Message::zeroed());
            // SAFETY: MPI writes one number, and then one message. Nobody else receives with this tag.
            unsafe {
                call!(mpi, MPI_Iprobe(any, MESSAGE_TAG, own, &mut has_arrived, status))?;
                if has_arrived == 0 {
                    misses += 1;
                    continue;
                }
                let to = (&raw mut message).cast();
                call!(mpi, MPI_Recv(to, MESSAGE_BYTES, byte, any, MESSAGE_TAG, own, status))?;
            }
            misses = 0;
            let Some(peer) = self.peers.get_mut(message.sender as usize) else { continue };
            match message.queue() {
                Some(queue) => peer.offers[queue].push_back(message),
                None => {
                    for (offers, withdrawn) in peer.offers.iter_mut().zip(message.withdrawn) {
                        offers.truncate(offers.len().saturating_sub(withdrawn as usize));
                    }
                    peer.goodbye = Some(Box::new(message));
                }
            }
        }
        Ok(())
    }

    pub(super) fn offer(&mut self, operation: &Numbered) -> Result<()> {
        let offer = Message::offer(operation);
        counterparts(operation).try_for_each(|(peer, _)| self.send(peer, offer))
    }

    /// The ranks that the first operation of a channel is waiting for.
    pub(super) fn missing(&self, operation: &Numbered) -> impl Iterator<Item = usize> {
        let is_missing =
            |&(peer, queue): &(usize, usize)| self.peers[peer].offers[queue].is_empty();
        counterparts(operation).filter(is_missing).map(|(peer, _)| peer)
    }

    /// Takes the peers' offers for the first operation of a channel, if they have all come.
    pub(super) fn accept(&mut self, operation: &Numbered) -> Result<bool> {
        let mut is_complete = true;
        for (peer, queue) in counterparts(operation) {
            match (self.peers[peer].offers[queue].front(), &self.peers[peer].goodbye) {
                (Some(offer), _) => offer.check_agrees(operation)?,
                (None, Some(goodbye)) => return Err(goodbye.to_error()),
                (None, None) => is_complete = false,
            }
        }
        if is_complete {
            counterparts(operation)
                .for_each(|(peer, queue)| _ = self.peers[peer].offers[queue].pop_front());
        }
        Ok(is_complete)
    }

    /// Tells every peer, once, that this rank does nothing more, not even the `withdrawn` that it offered.
    pub(super) fn say_goodbye(&mut self, failure: Option<&Error>, withdrawn: &[Numbered]) {
        if std::mem::replace(&mut self.has_said_goodbye, true) {
            return;
        }
        let mut goodbyes = vec![Message::goodbye(self.link.place.rank, failure); self.peers.len()];
        for operation in withdrawn {
            let queue = queue_of(operation.channel());
            counterparts(operation).for_each(|(peer, _)| goodbyes[peer].withdrawn[queue] += 1);
        }
        // A peer that cannot be told has its timeout. This rank tells itself too, to flush its own offers.
        goodbyes.into_iter().enumerate().for_each(|(peer, goodbye)| _ = self.send(peer, goodbye));
        let _ = self.poll();
    }

    /// Whether no message is on its way in either direction, nor ever will be.
    pub(super) fn is_finished(&self) -> bool {
        self.outgoing.is_empty() && self.peers.iter().all(|peer| peer.goodbye.is_some())
    }
}

/// The peers of an operation, each with the queue of its offers. A collective needs none from this rank.
fn counterparts(operation: &Numbered) -> impl Iterator<Item = (usize, usize)> + use<> {
    let (own, (peers, theirs)) = (operation.place.rank, operation.channel().peers(operation.place));
    let others = peers.filter(move |&peer| peer != own || theirs != CollectiveChannel::Everybody);
    others.map(move |peer| (peer, queue_of(theirs)))
}
