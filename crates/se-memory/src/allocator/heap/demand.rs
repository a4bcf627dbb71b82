//! What the requests so far say about how to grow.

use std::ops::Range;

use super::{Heap, Request};

/// Below this size, a pool has too little to gain from giving memory back before it grows.
const SMALL_POOL: u64 = 64 << 20;

/// A trade counts as at least the peak of live bytes over this, since it may wait for the device.
const SMALL_TRADES: u64 = 128;

/// A free takes this many times its size off the current load, so only a trifling one leaves any.
const FREE_WEIGHT: u64 = 64;

#[derive(Default)]
pub(super) struct Demand {
    /// The live bytes above this were allocated with hardly a free between them.
    load_start: u64,
    /// The sizes that the pool last grew for, newest first.
    recent_sizes: [u64; 16],
    /// The idle bytes given back before growing, since the peak of live bytes last rose by a 32nd.
    traded: u64,
    /// That peak.
    peak_before_trades: u64,
}

impl Demand {
    /// `live` is what remains.
    #[inline]
    pub(super) fn note_free(&mut self, bytes: u64, live: u64) {
        let ended = bytes.saturating_mul(FREE_WEIGHT - 1);
        self.load_start = live.min(self.load_start.saturating_add(ended));
    }
}

impl Heap {
    /// Notes that the pool grows for a request, and gives the bytes of the *load* that it continues:
    /// blocks of recurring sizes with hardly a free between them, as a model's tensors are. Those
    /// come and go together, so they lose little by sharing large mappings.
    pub fn note_growth(&mut self, request: Request) -> u64 {
        let sizes = &mut self.demand.recent_sizes;
        let recurs = sizes.contains(&request.size);
        sizes.rotate_right(1);
        sizes[0] = request.size;
        // Unless it is most of the pool, it is more often the work of one step than a model.
        let rest = self.demand.load_start;
        let loaded = self.live_bytes().saturating_sub(rest);
        if recurs && loaded / 3 >= rest { loaded } else { 0 }
    }

    /// How much idle memory to give back before growing by `bytes`, to stay near the peak of live bytes.
    ///
    /// The pool may exceed that by a 64th, and once it has traded as much as the peak, by an 8th of all
    /// that it trades. So a loop that needs more room comes to have it, and then reaches no driver.
    pub fn excess(&mut self, request: Request, bytes: u64) -> u64 {
        let (live, reserved) = (self.live_bytes() + request.size, self.reserved_bytes());
        let (demand, highest) = (&mut self.demand, live.max(self.counts.peak_live_bytes as u64));
        if highest - highest / 32 > demand.peak_before_trades {
            (demand.traded, demand.peak_before_trades) = (0, highest);
        }
        if reserved < SMALL_POOL {
            return 0;
        }
        let peak = self.recent_peak.max(live);
        let slack = peak / 64 + demand.traded.saturating_sub(highest) / 8;
        (reserved + bytes).saturating_sub(peak.saturating_add(slack)).min(bytes)
    }

    /// Removes about `bytes` of idle extents outside `kept`, for the caller to give back before it
    /// grows the pool. What a warm-up asked for stays.
    pub fn take_for_trade(
        &mut self,
        request: Request,
        bytes: u64,
        kept: &Range<u64>,
    ) -> Vec<Range<u64>> {
        let peak = self.recent_peak;
        self.collect_for_release(request);
        let idle = self.take_idle_extents(0, bytes, kept, false);
        self.recent_peak = peak;
        if !idle.is_empty() {
            let bytes: u64 = idle.iter().map(|extent| extent.end - extent.start).sum();
            let least = self.demand.peak_before_trades / SMALL_TRADES;
            self.demand.traded = self.demand.traded.saturating_add(bytes.max(least));
        }
        idle
    }
}
