//! The lines in which async senders and receivers wait while many others already do.
//!
//! Room wakes every sender that waits for it, and an item every receiver, since any one may never be
//! polled again. With hundreds that costs a poll of each for every item. So only a few contend at
//! once, and each that leaves wakes the next in line. In case those few are never polled, a thread
//! lets in more when none has moved.

use std::sync::{Arc, Weak};
use std::time::Duration;

use se_base::sync::thread::{self, Thread};

use super::channel::{Channel, Item, RECEIVERS_LINE, SENDERS_LINE, Waiter};
use super::state::State;

const MAX_CONTENDERS: usize = 16;
const STALL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub(super) enum Side {
    Senders,
    Receivers,
}

impl Side {
    fn list(self) -> usize {
        [SENDERS_LINE, RECEIVERS_LINE][self as usize]
    }

    fn line<T>(self, state: &mut State<T>) -> &mut Line {
        &mut state.lines[self as usize]
    }

    /// Whether a contender that was polled could get on.
    fn can_move<T>(self, state: &State<T>) -> bool {
        match self {
            Self::Senders => !state.is_full(),
            Self::Receivers => state.has_item(),
        }
    }
}

#[derive(Default)]
pub(super) struct Line {
    contenders: usize,
    /// Counts the stalls. Those who entered before the last one are no longer among the contenders.
    epoch: u64,
    has_moved: bool,
    has_timer: bool,
    /// The timer's thread, while it sleeps because nobody could move.
    parked: Option<Thread>,
}

impl Line {
    /// For when there may be room or an item.
    pub(super) fn start_watching(&mut self) {
        self.parked.take().inspect(|timer| timer.unpark());
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.start_watching();
    }
}

/// Whether a receiver that has found no item is to wait in line. One that already waits stays.
pub(super) fn is_crowded<T>(state: &State<T>, waiter: &Waiter<'_, T>) -> bool {
    !waiter.is_waiting() && state.waiters.receivers() >= MAX_CONTENDERS
}

/// One task's leave to wait for room, or for an item.
pub(super) struct Contender<'a, T: Item> {
    channel: &'a Channel<T>,
    side: Side,
    epoch: u64,
}

impl<'a, T: Item> Contender<'a, T> {
    pub(super) async fn enter(channel: &'a Arc<Channel<T>>, side: Side) -> Self {
        let epoch = channel.state.until(side.list(), |state| {
            let must_wait = side.line(state).contenders >= MAX_CONTENDERS && state.end.is_none();
            if must_wait && start_timer(channel, side, side.line(state)) {
                return None;
            }
            let line = side.line(state);
            line.contenders += 1;
            Some(line.epoch)
        });
        Self { epoch: epoch.await, channel, side }
    }
}

impl<T: Item> Drop for Contender<'_, T> {
    fn drop(&mut self) {
        let mut state = self.channel.state.lock();
        let line = self.side.line(&mut state);
        line.has_moved = true;
        if line.epoch == self.epoch {
            line.contenders -= 1;
            state.wake_first(self.side.list(), 1);
        }
    }
}

/// Whether there is one now. Without it, nobody may wait in line.
fn start_timer<T: Item>(channel: &Arc<Channel<T>>, side: Side, line: &mut Line) -> bool {
    if !line.has_timer {
        let (channel, timer) =
            (Arc::downgrade(channel), thread::Builder::new().name("xla-timer".into()));
        line.has_timer = timer.spawn(move || end_stalls(&channel, side)).is_ok();
    }
    line.has_timer
}

fn end_stalls<T: Item>(channel: &Weak<Channel<T>>, side: Side) {
    loop {
        thread::sleep(STALL_INTERVAL);
        let Some(channel) = channel.upgrade() else { return };
        let mut state = channel.state.lock();
        let (is_wanted, can_move) = (state.has_waiters(side.list()), side.can_move(&state));
        let line = side.line(&mut state);
        let has_moved = std::mem::take(&mut line.has_moved);
        if !is_wanted {
            line.has_timer = false;
            return;
        }
        if !can_move {
            line.parked = Some(thread::current());
            drop(state);
            drop(channel);
            thread::park();
        } else if !has_moved {
            (line.contenders, line.epoch) = (0, line.epoch + 1);
            state.wake_first(side.list(), MAX_CONTENDERS);
        }
    }
}
