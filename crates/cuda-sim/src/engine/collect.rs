//! Forgets what can no longer be part of a finding, so that a long run needs no more memory than a
//! short one.

use super::world::State;

const LEAST_CREDIT: usize = 32;

impl State {
    /// Collects now and then. The pauses grow with the work that a collection takes.
    pub fn collect_if_due(&mut self) {
        if self.checker.credit > 0 {
            self.checker.credit -= 1;
            return;
        }
        let oldest = self.heads().next().map(|op| op.mark.clone());
        self.checker.forget(oldest.as_ref());
        self.forget_destroyed_streams();
        self.memory.clear_graves(self.oldest_pending_tick());
        self.checker.credit = LEAST_CREDIT + self.checker.records() + self.streams.len();
    }

    /// Clocks are only asked about stamps and watches, so a finished stream without any can give up its
    /// slot in them.
    fn forget_destroyed_streams(&mut self) {
        let mut stamped = self.checker.stamped_streams();
        stamped.extend(self.watches.streams().chain(self.plan.late.iter().copied()));
        let gone = self.streams.extract_if(.., |handle, stream| {
            stream.destroyed && stream.queue.is_empty() && !stamped.contains(handle)
        });
        for (handle, stream) in gone {
            self.free_slots.push(stream.slot);
            self.unobserved.remove(&handle);
            if let Some(context) = self.contexts.get_mut(&stream.context) {
                context.departed.join(&stream.tail(), None);
                if context.ahead_of_legacy.remove(&handle) {
                    context.departed_blocking.join(&stream.tail(), None);
                }
            }
        }
    }

    /// How many records the checker and the scheduler hold.
    #[cfg(test)]
    pub fn bookkeeping(&self) -> usize {
        let ops = || self.streams.values().flat_map(|stream| &stream.queue);
        let mut nodes = std::collections::BTreeSet::new();
        (self.streams.values().map(|stream| &stream.known))
            .chain(ops().flat_map(|op| [&op.mark.known, &op.mark.host]))
            .chain(self.contexts.values().map(|context| &context.departed))
            .chain([&self.checker.host])
            .for_each(|clock| clock.list_nodes(&mut nodes));
        let others = self.streams.len() + ops().count() + self.events.len() + self.memory.len();
        self.checker.records() + nodes.len() + others
    }
}
