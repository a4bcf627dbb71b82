//! Random programs, checked at every step against a list of blocks and of unfinished work.

use std::ops::Range;

use allocator_support::FakeSource;
use proptest::prelude::*;
use se_platform::{Code, Error};

use super::*;

/// Large enough that blocks are of every size that placement tells apart, and that pools trade.
const PAGE: usize = 1 << 20;
const STREAMS: usize = 3;

#[derive(Clone, Debug)]
enum Action {
    Allocate {
        bytes: usize,
        alignment: usize,
        stream: Option<usize>,
    },
    /// Uses the block on each stream whose bit is set, and frees it.
    Free {
        choice: usize,
        users: u8,
    },
    /// Uses the block on the stream that it was allocated for, and frees it.
    FreeOnOwnStream {
        choice: usize,
    },
    Finish {
        stream: usize,
        lag: u64,
    },
    Trim,
    EndPeriod,
    WarmUp {
        bytes: usize,
    },
    FailSource {
        after: usize,
        code: Code,
    },
}

fn action() -> impl Strategy<Value = Action> {
    let bytes = || {
        prop_oneof![
            1..1024usize,
            1..2 * PAGE,
            1..16 * PAGE,
            (1..16usize).prop_map(|n| n * PAGE / 4)
        ]
    };
    let alignment = prop_oneof![4 => Just(1usize), 1 => (0..23).prop_map(|power| 1usize << power)];
    let code =
        prop_oneof![Just(Code::Internal), Just(Code::ResourceExhausted), Just(Code::Unimplemented)];
    prop_oneof![
        30 => (bytes(), alignment, proptest::option::weighted(0.8, 0..STREAMS))
            .prop_map(|(bytes, alignment, stream)| Action::Allocate { bytes, alignment, stream }),
        12 => (0..99usize, 0..8u8).prop_map(|(choice, users)| Action::Free { choice, users }),
        14 => (0..99usize).prop_map(|choice| Action::FreeOnOwnStream { choice }),
        4 => (0..STREAMS, 0..4u64).prop_map(|(stream, lag)| Action::Finish { stream, lag }),
        1 => Just(Action::Trim),
        3 => Just(Action::EndPeriod),
        1 => bytes().prop_map(|bytes| Action::WarmUp { bytes }),
        1 => (0..3usize, code).prop_map(|(after, code)| Action::FailSource { after, code }),
    ]
}

struct Held {
    block: Block,
    span: Range<u64>,
    own_stream: Option<usize>,
    inherited: Fences,
}

struct Model {
    allocator: BfcAllocator,
    source: FakeSource,
    streams: [Arc<StreamTimeline>; STREAMS],
    live: Vec<Held>,
    /// Freed addresses, each with work that may touch them.
    unfinished: Vec<(Range<u64>, Fence)>,
    expected: AllocatorStats,
}

fn meet(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start < other.end && other.start < one.end
}

impl Model {
    fn allocate(&mut self, bytes: usize, alignment: usize, own_stream: Option<usize>) {
        let stream = own_stream.map(|index| &self.streams[index]);
        let source_may_fail = !self.source.state().failures.is_empty();
        let (block, inherited) = match self.allocator.allocate_block(bytes, alignment, stream) {
            Ok(granted) => granted,
            Err(_) if source_may_fail => return,
            Err(error) => return self.check_refusal(&error, bytes, alignment),
        };
        let size = bytes.next_multiple_of(256);
        let span = block.address().get()..block.address().get() + size as u64;
        assert_eq!(span.start % alignment.max(256) as u64, 0);
        assert!(self.live.iter().all(|held| !meet(&held.span, &span)), "{span:?} is live");
        assert!(own_stream.is_some() || inherited.is_empty());
        for (_, work) in self.unfinished.iter().filter(|(used, _)| meet(used, &span)) {
            let covers = |fence: &Fence| fence.is_on(&work.timeline) && fence.number >= work.number;
            assert!(work.is_settled() || inherited.iter().any(covers), "{span:?} is still in use");
        }
        self.live.push(Held { block, span, own_stream, inherited });
        let expected = &mut self.expected;
        expected.allocations += 1;
        expected.live_bytes += size;
        expected.peak_live_bytes = expected.peak_live_bytes.max(expected.live_bytes);
        expected.largest_allocation = expected.largest_allocation.max(size);
    }

    /// Finishing all work and releasing the cache must not help a request that was refused.
    fn check_refusal(&mut self, error: &Error, bytes: usize, alignment: usize) {
        let account = error.detail::<Exhaustion>().expect("an account");
        assert_eq!(account.stats().live_bytes, self.expected.live_bytes);
        assert_eq!(account.never_fits(), bytes > self.allocator.limit() / 256 * 256);
        self.check_returns();
        self.streams.iter().for_each(|stream| finish(stream, 0));
        self.allocator.trim();
        assert!(self.allocator.warm_up(bytes).is_err() || alignment > 256, "{error}");
    }

    fn free(&mut self, choice: usize, users: impl FnOnce(Option<usize>) -> u8) {
        if self.live.is_empty() {
            return;
        }
        let Held { block, span, own_stream, inherited: mut fences } =
            self.live.swap_remove(choice % self.live.len());
        let users = users(own_stream);
        for user in (0..STREAMS).filter(|user| users & (1 << user) != 0) {
            add_fence(&mut fences, work_on(&self.streams[user]));
        }
        self.expected.live_bytes -= (span.end - span.start) as usize;
        self.unfinished.extend(fences.iter().map(|fence| (span.clone(), fence.clone())));
        self.allocator.free_block(block, fences);
    }

    fn apply(&mut self, action: Action) {
        match action {
            Action::Allocate { bytes, alignment, stream } => {
                self.allocate(bytes, alignment, stream)
            }
            Action::Free { choice, users } => self.free(choice, |_| users),
            Action::FreeOnOwnStream { choice } => {
                self.free(choice, |own_stream| 1 << own_stream.unwrap_or(0))
            }
            Action::Finish { stream, lag } => finish(&self.streams[stream], lag),
            Action::Trim => {
                let before = self.source.state().held_bytes();
                let released = self.allocator.trim() as u64;
                assert_eq!(before - released, self.source.state().held_bytes());
            }
            Action::EndPeriod => _ = end_period(&self.allocator),
            Action::WarmUp { bytes } => {
                if self.allocator.warm_up(bytes).is_ok() {
                    assert!(self.allocator.stats().largest_free_bytes >= bytes);
                }
            }
            Action::FailSource { after, code } => {
                self.source.state().failures =
                    vec![None; after].into_iter().chain([Some(code)]).collect();
            }
        }
    }

    fn check_returns(&mut self) {
        self.unfinished.retain(|(_, fence)| !fence.is_settled());
        for returned in self.source.state().returned.drain(..) {
            assert!(self.unfinished.iter().all(|(used, _)| !meet(used, &returned)));
        }
    }

    fn check(&mut self) {
        self.allocator.shared.heap.lock().audit_indexes();
        let snapshot = self.allocator.snapshot();
        let state = self.source.state();
        for held in &self.live {
            let shared = |(&start, &end): (&u64, &u64)| {
                end.min(held.span.end).saturating_sub(start.max(held.span.start))
            };
            let backed: u64 = state.held.iter().map(shared).sum();
            assert_eq!(backed, held.span.end - held.span.start, "{:?} is not backed", held.span);
        }
        let in_state = |state| snapshot.blocks().filter(move |block| block.state == state);
        for cached in in_state(BlockState::Cached) {
            let span = cached.address..cached.address + cached.size;
            assert!(self.unfinished.iter().all(|(used, _)| !meet(used, &span)));
        }
        let total = |state| in_state(state).map(|block| block.size as usize).sum();
        let expected = AllocatorStats {
            allocations: self.expected.allocations,
            live_allocations: self.live.len(),
            live_bytes: self.expected.live_bytes,
            peak_live_bytes: self.expected.peak_live_bytes,
            largest_allocation: self.expected.largest_allocation,
            pending_bytes: total(BlockState::Pending),
            cached_bytes: total(BlockState::Cached),
            reserved_bytes: state.held_bytes() as usize,
            ..snapshot.stats
        };
        assert_eq!(snapshot.stats, expected);
        assert_eq!(total(BlockState::Live), expected.live_bytes);
        let paged = snapshot.segments.iter().find(|segment| segment.page_size.is_some());
        let paged = paged.map_or(0..0, |segment| segment.address..segment.address + segment.size);
        let count = |(start, end): (&u64, &u64)| {
            if paged.contains(start) { (end - start) / PAGE as u64 } else { 1 }
        };
        assert_eq!(expected.maps - expected.unmaps, state.held.iter().map(count).sum::<u64>());
        assert!(expected.peak_reserved_bytes <= self.allocator.limit());
    }

    fn everything_coalesces(mut self) {
        while !self.live.is_empty() {
            self.free(0, |_| 0);
        }
        self.streams.iter().for_each(|stream| finish(stream, 0));
        self.source.state().failures.clear();
        let reserved = self.allocator.stats().reserved_bytes;
        assert_eq!(self.allocator.stats().cached_bytes, reserved);
        assert_eq!(self.allocator.trim(), reserved);
        self.check_returns();
        self.check();
        let whole =
            self.source.state().budget.unwrap_or(u64::MAX).min(self.allocator.limit() as u64);
        self.allocator.warm_up(whole as usize / PAGE * PAGE).expect("all the memory at once");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_program_agrees_with_the_model(
        growth in prop::sample::select(&[Growth::Paged, Growth::Paged, Growth::Regions, Growth::Arena][..]),
        limit in prop_oneof![(8..64usize).prop_map(|pages| pages * PAGE), 8 * PAGE..200 * PAGE, 2048 * PAGE..4096 * PAGE],
        budget in proptest::option::weighted(0.25, 8 * PAGE as u64..64 * PAGE as u64),
        actions in prop::collection::vec((action(), prop::bool::weighted(0.4)), 1..200),
    ) {
        let source = FakeSource::new(PAGE);
        source.state().budget = budget;
        let options = AllocatorOptions::new().growth(growth).limit(limit).release_after(None);
        let mut model = Model {
            allocator: BfcAllocator::new(source.clone(), options),
            source,
            streams: [(); STREAMS].map(|()| stream()),
            live: Vec::new(),
            unfinished: Vec::new(),
            expected: AllocatorStats::default(),
        };
        for (action, is_checked) in actions {
            model.apply(action);
            model.allocator.shared.heap.lock().audit();
            model.check_returns();
            // Looking brings the heap up to date, so between two looks several changes must add up.
            if is_checked {
                model.check();
            }
        }
        model.everything_coalesces();
    }
}
