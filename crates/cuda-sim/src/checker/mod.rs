//! Finds accesses that nothing orders.
//!
//! An operation gets its clock when it is submitted and is checked when it has run, since only then
//! are a kernel's accesses known. Every schedule runs operations in an order that agrees with their
//! clocks, so of two unordered accesses the later one always meets the earlier one's stamp.

mod clock;
mod stamps;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

pub use clock::{Clock, Mark, Point};
use rangemap::RangeMap;
use stamps::{Stamp, Stamps};

use crate::handle::Handle;
use crate::log::{Log, by_host, describe};
use crate::memory::{Class, Piece};
use crate::{Kind, Operation, Source};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    AtomicRead,
    AtomicWrite,
    /// The start and the end of stream-ordered memory, which every use must lie between.
    Allocate,
    Free,
}

impl Access {
    pub fn writes(self) -> bool {
        !matches!(self, Self::Read | Self::AtomicRead)
    }

    fn is_atomic(self) -> bool {
        matches!(self, Self::AtomicRead | Self::AtomicWrite)
    }

    fn conflicts_with(self, other: Self) -> bool {
        (self.writes() || other.writes()) && !(self.is_atomic() && other.is_atomic())
    }

    fn conflicts_with_all(self) -> bool {
        self.writes() && !self.is_atomic()
    }

    pub fn verb(self) -> &'static str {
        match self {
            Self::Read | Self::AtomicRead => "reads",
            Self::Write | Self::AtomicWrite => "writes",
            Self::Allocate => "allocates",
            Self::Free => "frees",
        }
    }
}

/// An operation as findings name it.
#[derive(Clone)]
pub struct Actor {
    pub name: Arc<str>,
    /// The stream as the program knows it.
    pub stream: u64,
    /// For a kernel that has run, the lines that touched memory.
    pub lines: Option<Arc<[Line]>>,
}

/// A line of a kernel, and addresses among which it read or wrote.
pub struct Line {
    pub source: Source,
    pub range: Range<u64>,
    pub writes: bool,
}

impl Actor {
    pub fn operation(&self) -> Operation {
        Operation::new(&self.name, Some(self.stream))
    }

    /// The operation as the maker of an access at `address`.
    pub fn accessing(&self, access: Access, address: u64) -> Operation {
        let mut lines = self.lines.iter().flat_map(|lines| lines.iter());
        let line =
            lines.find(|line| line.writes == access.writes() && line.range.contains(&address));
        Operation {
            source: line.map(|line| line.source.clone()),
            ..self.operation().which(access.verb())
        }
    }
}

/// An earlier access that is not ordered before the present one, and the first addresses they share.
struct Clash {
    stamp: Stamp,
    access: Access,
    range: Range<u64>,
}

#[derive(Default)]
pub struct Checker {
    /// All that any host thread has seen complete. It precedes whatever is submitted next.
    pub host: Clock,
    stamps: RangeMap<u64, Stamps>,
    /// How many more operations or streams may come before the next collection.
    pub credit: usize,
}

impl Checker {
    /// Checks and records what an operation touched.
    pub fn check(
        &mut self,
        log: &mut Log,
        actor: &Actor,
        mark: &Mark,
        touches: &[(Piece, Access)],
    ) {
        let mut clashes = Vec::new();
        for (piece, access) in
            touches.iter().filter(|(piece, _)| piece.region.class != Class::Staging)
        {
            self.find_clashes(piece, *access, |point| mark.follows(point), &mut clashes);
            self.stamp(
                piece.keys(),
                Stamp { point: mark.point, access: *access, actor: actor.clone() },
                mark,
            );
        }
        for clash in clashes {
            let later = actor.accessing(clash.access, clash.range.start);
            clash.report(log, later);
        }
    }

    /// Checks that the host, which now frees `piece`, has waited for every use of it.
    pub fn check_free(&mut self, log: &mut Log, call: &str, piece: &Piece) {
        let mut clashes = Vec::new();
        self.find_clashes(piece, Access::Free, |point| self.host.covers(point), &mut clashes);
        for clash in clashes {
            clash.report(log, by_host(call).which(Access::Free.verb()));
        }
    }

    /// Forgets the accesses that the host had seen complete when it submitted the oldest unfinished
    /// operation, since they can no longer race.
    pub fn forget(&mut self, oldest: Option<&Mark>) {
        let past = oldest.map_or(&self.host, |oldest| &oldest.host);
        let remaining = |(keys, stamps): (_, Stamps)| {
            Some((keys, stamps.filtered(|point| !past.covers(point))?))
        };
        self.stamps = std::mem::take(&mut self.stamps).into_iter().filter_map(remaining).collect();
    }

    /// The streams whose accesses are remembered.
    pub fn stamped_streams(&self) -> BTreeSet<Handle> {
        let stamps = self.stamps.iter().flat_map(|(_, stamps)| stamps.iter());
        stamps.map(|stamp| stamp.point.stream).collect()
    }

    /// How many records it holds.
    pub fn records(&self) -> usize {
        self.stamps.iter().map(|(_, stamps)| stamps.len()).sum()
    }

    /// Adds one clash per earlier operation.
    fn find_clashes(
        &self,
        piece: &Piece,
        access: Access,
        is_ordered: impl Fn(Point) -> bool,
        clashes: &mut Vec<Clash>,
    ) {
        let keys = piece.keys();
        let address = |key: u64| key.clamp(keys.start, keys.end) - keys.start + piece.range.start;
        for (shared, stamps) in self.stamps.overlapping(&keys) {
            let range = address(shared.start)..address(shared.end);
            for stamp in stamps.conflicting_with(access).filter(|it| !is_ordered(it.point)) {
                match clashes.iter_mut().find(|clash| clash.stamp.point == stamp.point) {
                    Some(clash) if clash.range.end == range.start => clash.range.end = range.end,
                    Some(_) => {}
                    None => {
                        clashes.push(Clash { stamp: stamp.clone(), access, range: range.clone() })
                    }
                }
            }
        }
    }

    /// Records an access in place of those that it stands for.
    fn stamp(&mut self, keys: Range<u64>, stamp: Stamp, mark: &Mark) {
        let mut shared = Vec::new();
        if !stamp.access.conflicts_with_all() {
            for (range, stamps) in self.stamps.overlapping(&keys) {
                let stamps = stamps.with(&stamp, mark);
                if stamps.len() > 1 {
                    shared.push((range.start.max(keys.start)..range.end.min(keys.end), stamps));
                }
            }
        }
        self.stamps.insert(keys, Stamps::new(stamp));
        self.stamps.extend(shared);
    }
}

impl Clash {
    fn report(self, log: &mut Log, later: Operation) {
        let Self { stamp, access, range } = self;
        let earlier = stamp.actor.accessing(stamp.access, range.start);
        let frees = access == Access::Free || stamp.access == Access::Free;
        let message = format!(
            "{earlier} {} {} and {later} {} them, with nothing to order the two",
            stamp.access.verb(),
            describe(&range),
            access.verb(),
        );
        let kind = if frees { Kind::UseAfterFree } else { Kind::Race };
        log.report(kind, message, vec![earlier, later], Some(range));
    }
}
