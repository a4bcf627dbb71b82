//! Forgets what can no longer be part of a finding, so that a long run needs no more memory than a
//! short one.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Point, Stamps};
use crate::world::State;

const LEAST_CREDIT: usize = 32;

impl State {
    /// Collects now and then. The pauses grow with the work that a collection takes.
    pub fn collect_if_due(&mut self) {
        if self.checker.credit > 0 {
            self.checker.credit -= 1;
            return;
        }
        self.forget_ordered_accesses();
        self.forget_destroyed_streams();
        let oldest = self.oldest_pending_tick();
        self.memory.clear_graves(oldest);
        let writes = std::mem::take(&mut self.checker.device_writes);
        self.checker.device_writes =
            writes.into_iter().filter(|&(_, tick)| tick >= oldest).collect();
        self.checker.credit = LEAST_CREDIT + self.checker.stamps.len() + self.streams.len();
    }

    /// An access cannot race once it is ordered before the host and before all queued work.
    fn forget_ordered_accesses(&mut self) {
        let stamps = std::mem::take(&mut self.checker.stamps);
        let heads: Vec<_> = self.heads().map(|op| &op.mark).collect();
        let is_past = |point: Point| {
            self.checker.host.covers(point) && heads.iter().all(|head| head.follows(point))
        };
        let remaining = stamps.into_iter().filter_map(|(keys, stamps)| {
            let stamps: Stamps = stamps.into_iter().filter(|stamp| !is_past(stamp.point)).collect();
            (!stamps.is_empty()).then_some((keys, stamps))
        });
        self.checker.stamps = remaining.collect();
    }

    /// Clocks are only ever asked about stamps, so a finished stream without any can leave them.
    fn forget_destroyed_streams(&mut self) {
        let stamps = self.checker.stamps.iter().flat_map(|(_, stamps)| stamps);
        let stamped: BTreeSet<_> = stamps.map(|stamp| stamp.point.stream).collect();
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
        self.checker.host.retain(is_present);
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
        let checker = &self.checker;
        let stamps: usize = checker.stamps.iter().map(|(_, stamps)| stamps.len()).sum();
        let streams: usize = self.streams.values().map(|s| 1 + s.known.len() + s.queue.len()).sum();
        let contexts: usize = self.contexts.values().map(|context| context.departed.len()).sum();
        let others = self.events.len() + self.memory.len();
        stamps + checker.host.len() + checker.device_writes.len() + streams + contexts + others
    }
}
