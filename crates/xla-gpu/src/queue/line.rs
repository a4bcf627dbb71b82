//! The line in which async senders wait while many others are already waiting for room.
//!
//! Room wakes every sender that waits for it, since any one may never be polled again. With hundreds
//! that costs a poll of each for every item. So only a few contend at once, and each that leaves wakes
//! the next in line. In case those few are never polled, a thread lets in more when none has moved.

use std::sync::{Arc, Weak};
use std::time::Duration;

use se_base::sync::thread;

use super::channel::{Channel, Item, LINE, Locked};

const MAX_CONTENDERS: usize = 16;
const STALL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Line {
    contenders: usize,
    /// Counts the stalls. Those who entered before the last one are no longer among the contenders.
    epoch: u64,
    has_moved: bool,
    has_timer: bool,
}

/// One sender's leave to wait for room.
pub(super) struct Contender<'a, T: Item> {
    channel: &'a Channel<T>,
    epoch: u64,
}

impl<'a, T: Item> Contender<'a, T> {
    pub(super) async fn enter(channel: &'a Arc<Channel<T>>) -> Self {
        let epoch = channel.state.until(LINE, |state| {
            let must_wait = state.line.contenders >= MAX_CONTENDERS && state.end.is_none();
            if must_wait && start_timer(channel, state) {
                return None;
            }
            state.line.contenders += 1;
            Some(state.line.epoch)
        });
        Self { epoch: epoch.await, channel }
    }
}

impl<T: Item> Drop for Contender<'_, T> {
    fn drop(&mut self) {
        let mut state = self.channel.state.lock();
        state.line.has_moved = true;
        if state.line.epoch == self.epoch {
            state.line.contenders -= 1;
            state.wake_first(LINE, 1);
        }
    }
}

/// Whether there is one now. Without it, nobody may wait in line.
fn start_timer<T: Item>(channel: &Arc<Channel<T>>, state: &mut Locked<'_, T>) -> bool {
    if !state.line.has_timer {
        let (channel, timer) =
            (Arc::downgrade(channel), thread::Builder::new().name("xla-timer".into()));
        state.line.has_timer = timer.spawn(move || end_stalls(&channel)).is_ok();
    }
    state.line.has_timer
}

fn end_stalls<T: Item>(channel: &Weak<Channel<T>>) {
    loop {
        thread::sleep(STALL_INTERVAL);
        let Some(channel) = channel.upgrade() else { return };
        let mut state = channel.state.lock();
        if !state.has_waiters(LINE) {
            state.line.has_timer = false;
            return;
        }
        if !std::mem::take(&mut state.line.has_moved) && !state.is_full() {
            (state.line.contenders, state.line.epoch) = (0, state.line.epoch + 1);
            state.wake_first(LINE, MAX_CONTENDERS);
        }
    }
}
