//! What a random program is. Any value is a valid one, so it shrinks by dropping or zeroing parts.

use std::ops::Range;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use se_memory::allocator::Growth;

pub const DEVICES: usize = 3;
pub const STREAMS: usize = 3;
pub const MOST_ELEMENTS: usize = 200;

#[derive(Clone, Debug)]
pub struct Program {
    /// Each device's limit, in blocks of 256 bytes.
    pub blocks: usize,
    pub growth: Growth,
    pub rounds: Vec<Round>,
}

impl Program {
    /// Half of the paged programs have a few whole pages instead, for reserved buffers to contend for.
    pub fn limit(&self) -> usize {
        let has_pages = self.growth == Growth::Paged && self.blocks.is_multiple_of(2);
        if has_pages { self.blocks / 6 * crate::support::PAGE } else { 256 * self.blocks }
    }
}

/// Threads that run at once over the same streams.
#[derive(Clone, Debug)]
pub struct Round {
    /// This many of the buffers are read by all of them. The rest are dealt out.
    pub shared: usize,
    pub threads: Vec<Vec<Step>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Upload,
    Allocate,
    Temporary,
    Reserve,
    Resize,
    GiveBack,
    Drop,
    Fill,
    Write,
    Iota,
    AddConstant,
    Add,
    Copy,
    CopyWithin,
    Foreign,
    ThroughPinned,
    Download,
    DownloadLater,
    Split,
    Rejoin,
    Capture,
    Replay,
    DropGraph,
    Await,
    DropFuture,
    ForgetFuture,
    Callback,
    WaitForStream,
    BlockHost,
    ReplaceStream,
    Dawdle,
    FailAWrite,
    Trim,
}

const WEIGHTS: [(Action, usize); 33] = {
    use Action::*;
    [
        (Upload, 6),
        (Allocate, 2),
        (Temporary, 3),
        (Reserve, 2),
        (Resize, 5),
        (GiveBack, 1),
        (Drop, 6),
        (Fill, 3),
        (Write, 2),
        (Iota, 3),
        (AddConstant, 5),
        (Add, 4),
        (Copy, 5),
        (CopyWithin, 2),
        (Foreign, 2),
        (ThroughPinned, 2),
        (Download, 1),
        (DownloadLater, 4),
        (Split, 2),
        (Rejoin, 2),
        (Capture, 2),
        (Replay, 4),
        (DropGraph, 1),
        (Await, 1),
        (DropFuture, 1),
        (ForgetFuture, 1),
        (Callback, 1),
        (WaitForStream, 1),
        (BlockHost, 1),
        (ReplaceStream, 1),
        (Dawdle, 3),
        (FailAWrite, 1),
        (Trim, 1),
    ]
};

/// An action takes the operands that it needs, each modulo what there is to choose from.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub action: Action,
    pub buffers: [usize; 3],
    pub stream: usize,
    /// The ends of a view, or `None` for the whole buffer.
    pub view: Option<(usize, usize)>,
    pub value: u32,
}

impl Step {
    pub fn range(&self, len: usize) -> Range<usize> {
        let Some((a, b)) = self.view else { return 0..len };
        let (a, b) = (a % (len + 1), b % (len + 1));
        a.min(b)..a.max(b)
    }
}

/// Programs that may use `mem::forget`, or that never do.
pub fn programs(forget: bool) -> impl Strategy<Value = Program> {
    let weights =
        WEIGHTS.into_iter().filter(|&(action, _)| forget || action != Action::ForgetFuture);
    let actions: Vec<_> = weights.flat_map(|(action, weight)| vec![action; weight]).collect();
    let ends = proptest::option::of((0..=MOST_ELEMENTS, 0..=MOST_ELEMENTS));
    let step =
        (select(actions), [0..12usize, 0..12, 0..12], 0..STREAMS, ends, 0..100_000u32).prop_map(
            |(action, buffers, stream, view, value)| Step { action, buffers, stream, view, value },
        );
    let round = (0..3usize, vec(vec(step, 0..40), 1..=3))
        .prop_map(|(shared, threads)| Round { shared, threads });
    let growth = select(vec![Growth::Arena, Growth::Regions, Growth::Paged]);
    (6..32usize, growth, vec(round, 1..=3)).prop_map(|(blocks, growth, rounds)| Program {
        blocks,
        growth,
        rounds,
    })
}
