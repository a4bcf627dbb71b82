//! Work that exchanges data with other devices, and so may have to wait for them.

use std::time::{Duration, Instant};

use super::stream::Op;
use super::world::State;
use super::{View, Work};
use crate::checker::Point;
use crate::log::Log;

/// Another process cannot wake the device thread, so it looks this often.
const POLL_INTERVAL: Duration = Duration::from_millis(1);

pub trait Exchange: Send + Sync {
    /// Called each time that it is queued, as operation `own`. Gives one that must finish first, which
    /// the checker does not count as an order.
    fn queued(&self, own: Point) -> Option<Point>;
    /// Looks for what it waits for, while it is first in its stream.
    fn poll(&self, _log: &mut Log) {}
    fn is_ready(&self) -> bool {
        true
    }
    fn execute(&self, view: &mut View);
}

impl Op {
    pub(super) fn exchange(&self) -> Option<&dyn Exchange> {
        match &self.work {
            Work::Exchange(exchange) => Some(&**exchange),
            _ => None,
        }
    }
}

impl State {
    /// Polls the exchanges that are first in their streams, and says when to do so again.
    pub(super) fn poll_exchanges(&mut self) -> Option<Instant> {
        let streams = || self.scheduler.candidates.iter().map(|(_, handle)| &self.streams[handle]);
        let mut is_any_waiting = false;
        for exchange in streams().filter_map(|stream| stream.queue.front()?.exchange()) {
            exchange.poll(&mut self.log);
            is_any_waiting |= !exchange.is_ready();
        }
        is_any_waiting.then(|| Instant::now() + POLL_INTERVAL)
    }
}
