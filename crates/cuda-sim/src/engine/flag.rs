//! A word of pinned memory that a stream waits on.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use super::world::State;
use super::{Stream, Work};
use crate::memory::{Lift, Piece};

/// A driver is not told of the host's writes, so it looks this often.
pub(super) const POLL_INTERVAL: Duration = Duration::from_micros(200);

/// Whether the word, and then the value given with the wait, let the stream go on.
pub type Condition = fn(u32, u32) -> bool;

#[derive(Clone)]
pub struct Flag {
    /// Four aligned bytes of host memory.
    pub word: Piece,
    pub condition: Condition,
    pub value: u32,
}

impl State {
    /// Whether the stream's first operation is a wait that the host has yet to end.
    pub(super) fn waits_for_flag(&self, stream: &Stream) -> bool {
        let Some(Work::Flag(flag)) = stream.queue.front().map(|op| &op.work) else { return false };
        // A wait on freed memory goes on to be reported.
        if !flag.word.region.is_live() {
            return false;
        }
        // A download may be what sets it.
        let _open = Lift::new(flag.word.range.clone());
        // SAFETY: the word is aligned, and the program keeps it until it frees it or exits.
        let word = || unsafe { AtomicU32::from_ptr(flag.word.pointer().cast()) };
        self.scheduler.exiting || !(flag.condition)(word().load(Ordering::Acquire), flag.value)
    }
}
