//! Forgets what can no longer be part of a finding, so that a long run needs no more memory than a
//! short one.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::world::State;

const LEAST_CREDIT: usize = 32;

impl State {
    /// Collects now and then. The pauses grow with the work that a collection takes.
    pub fn collect_if_due(&mut self) {
        if self.checker.credit > 0 {
            self.checker.credit -= 1;
            return;
        }
        let pending: Vec<_> = self.heads().map(|op| op.mark.clone()).collect();
        let oldest = self.oldest_pending_tick();
        self.checker.forget(&pending);
        self.forget_destroyed_streams();
        self.memory.clear_graves(oldest);
        self.checker.credit = LEAST_CREDIT + self.checker.records() + self.streams.len();
    }

    /// Clocks are only asked about stamps and watches, so a finished stream without any can leave them.
    fn forget_destroyed_streams(&mut self) {
        let mut stamped = self.checker.stamped_streams();
        stamped.extend(self.watches.streams().chain(self.plan.late.iter().copied()));
        let gone = self.streams.extract_if(.., |handle, stream| {
            stream.destroyed && stream.queue.is_empty() && !stamped.contains(handle)
        });
        for (_, stream) in gone {
            if let Some(context) = self.contexts.get_mut(&stream.context) {
                context.departed.add(stream.known.points());
                if stream.blocking {
                    context.departed_blocking.add(stream.known.points());
                }
            }
        }

        let present: BTreeSet<_> = self.streams.keys().copied().collect();
        let is_present = |stream| present.contains(&stream);
        Arc::make_mut(&mut self.checker.host).retain(is_present);
        for stream in self.streams.values_mut() {
            Arc::make_mut(&mut stream.known).retain(is_present);
        }
        for context in self.contexts.values_mut() {
            context.departed.retain(is_present);
            context.departed_blocking.retain(is_present);
        }
    }

    /// How many records the checker and the scheduler hold.
    #[cfg(test)]
    pub fn bookkeeping(&self) -> usize {
        let streams: usize = self.streams.values().map(|s| 1 + s.known.len() + s.queue.len()).sum();
        let contexts: usize = self.contexts.values().map(|context| context.departed.len()).sum();
        let others = self.events.len() + self.memory.len();
        self.checker.records() + self.checker.host.len() + streams + contexts + others
    }
}
