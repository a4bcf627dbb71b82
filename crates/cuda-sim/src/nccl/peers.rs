//! What a rank has heard from the others.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;

use serde::{Deserialize, Serialize};

use super::header::{Failure, Result};
use super::link::Link;
use super::operation::{Channel, Terms};

/// Where a rank can be held up: in a call, or in a kernel.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Side {
    Host,
    Device,
}

/// One wait of one rank.
#[derive(Clone, Serialize, Deserialize)]
pub struct Waiter {
    pub rank: usize,
    pub serial: u64,
    /// What it waits in.
    pub call: String,
}

/// Waiters, each of which can go on only after the one before it has.
#[derive(Clone, Serialize, Deserialize)]
pub struct Probe {
    pub side: Side,
    pub chain: Vec<Waiter>,
}

#[derive(Serialize, Deserialize)]
pub enum Message {
    /// The sender has made its first call on a channel that leads to the receiver.
    Connect(Channel),
    /// The sender's kernel has started, with this as its operation of that number.
    Offer(u64, Terms),
    Probe(Probe),
    Failure(Failure),
}

pub struct Offer {
    pub number: u64,
    pub terms: Terms,
    pub payload: Vec<u8>,
}

/// Channels are named as the peer sees them.
pub struct Peers {
    pub link: Link,
    pub size: usize,
    pub connected: BTreeSet<(usize, Channel)>,
    pub offers: BTreeMap<(usize, Channel), VecDeque<Offer>>,
    pub probes: Vec<Probe>,
    /// A mistake that another rank has found.
    pub failure: Option<Failure>,
}

impl Peers {
    pub fn new(link: Link, size: usize) -> Self {
        let (connected, offers) = (BTreeSet::new(), BTreeMap::new());
        Self { link, size, connected, offers, probes: Vec::new(), failure: None }
    }

    pub fn send(&mut self, peer: usize, message: &Message, payload: &[u8]) -> Result {
        Ok(self.link.send(peer, &serde_json::to_vec(message).map_err(io::Error::from)?, payload)?)
    }

    pub fn send_to_all(&mut self, message: &Message) -> Result {
        (0..self.size).try_for_each(|peer| self.send(peer, message, &[]))
    }

    /// Takes in every message that has come.
    pub fn receive(&mut self) -> Result {
        for peer in 0..self.size {
            while let Some([head, payload]) = self.link.receive(peer)? {
                match serde_json::from_slice(&head).map_err(io::Error::from)? {
                    Message::Connect(channel) => _ = self.connected.insert((peer, channel)),
                    Message::Offer(number, terms) => {
                        let offers = self.offers.entry((peer, terms.channel())).or_default();
                        offers.push_back(Offer { number, terms, payload });
                    }
                    Message::Probe(probe) => self.probes.push(probe),
                    Message::Failure(failure) => _ = self.failure.get_or_insert(failure),
                }
            }
        }
        Ok(())
    }
}
