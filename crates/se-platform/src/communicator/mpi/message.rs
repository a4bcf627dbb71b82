//! What ranks tell each other before any data moves.

use std::ffi::CStr;
use std::fmt::Display;
use std::io::Write;

use bytemuck::{Pod, Zeroable};

use crate::communicator::host::{Numbered, Terms, disagreement, left};
use crate::{Code, CollectiveChannel, Error, Result};

/// A peer's offers are kept in a queue for each of its channels that leads to this rank.
pub(super) const QUEUES: usize = 3;

const GOODBYE: u32 = QUEUES as u32;

/// The codes that reach other ranks. Any other arrives as the first.
const CODES: [Code; 5] =
    [Code::Aborted, Code::Cancelled, Code::DeadlineExceeded, Code::InvalidArgument, Code::Internal];

pub(super) fn queue_of(channel: CollectiveChannel) -> usize {
    match channel {
        CollectiveChannel::Everybody => 0,
        CollectiveChannel::To(_) => 1,
        CollectiveChannel::From(_) => 2,
    }
}

/// An offer to take part in an operation, or the goodbye that is a rank's last message.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Message {
    pub(super) sender: u32,
    /// An offer's queue, or [`GOODBYE`].
    sort: u32,
    terms: Terms,
    /// Of a goodbye: how many offers at the end of each queue the sender did not go through with.
    pub(super) withdrawn: [u32; QUEUES],
    /// Of a goodbye: an index into [`CODES`].
    code: u32,
    /// An offer's description, or why the sender failed, up to a NUL.
    text: [u8; 256],
}

impl Message {
    pub(super) fn offer(operation: &Numbered) -> Self {
        let (sender, sort) = (operation.place.rank as u32, queue_of(operation.channel()) as u32);
        let offer = Self { sender, sort, terms: operation.terms(), ..Self::zeroed() };
        offer.with_text(operation.signature.numbered(operation.number))
    }

    pub(super) fn goodbye(sender: usize, failure: Option<&Error>) -> Self {
        let goodbye = Self { sender: sender as u32, sort: GOODBYE, ..Self::zeroed() };
        let Some(failure) = failure else { return goodbye };
        let code = CODES.iter().position(|&code| code == failure.code()).unwrap_or(0) as u32;
        Self { code, ..goodbye }.with_text(failure)
    }

    fn with_text(mut self, text: impl Display) -> Self {
        let [room @ .., _nul] = &mut self.text;
        // What does not fit is cut off.
        let _ = write!(&mut room[..], "{text}");
        self
    }

    fn text(&self) -> impl Display {
        CStr::from_bytes_until_nul(&self.text).unwrap_or_default().to_string_lossy()
    }

    /// The queue that it belongs in, unless it is a goodbye.
    pub(super) fn queue(&self) -> Option<usize> {
        (self.sort < GOODBYE).then_some(self.sort as usize)
    }

    /// Checks an offer against this rank's side of the operation.
    pub(super) fn check_agrees(&self, own: &Numbered) -> Result<()> {
        if self.terms == own.terms() {
            return Ok(());
        }
        Err(disagreement(self.sender as usize, self.text()))
    }

    /// What a goodbye means to a rank that still needs its sender.
    pub(super) fn to_error(self) -> Error {
        match CODES.get(self.code as usize) {
            Some(&code) if self.text[0] != 0 => Error::new(code, self.text()),
            _ => left(self.sender as usize),
        }
    }
}
