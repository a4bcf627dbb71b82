//! Notices the host using pinned memory between a copy's submission and its learning that the copy is
//! complete, whenever the copy really runs.
//!
//! A download's target is [guarded](Guard). An upload's source, which the host may read, is compared
//! with what it held, and so are the ends of a download, which may share their pages.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use super::Work;
use super::stream::Op;
use super::world::{Locked, State};
use crate::checker::{Clock, Mark, Point};
use crate::handle::Handle;
use crate::log::{Log, by_host, describe};
use crate::memory::{
    Class, Guard, Intervals, Lift, Piece, Trespass, overlap, page_size, window_of,
};
use crate::{Kind, Operation};

/// Further copies go unwatched. Each watch may split a mapping, of which a process has only so many.
const MOST_WATCHES: usize = 1024;
/// How many rows of a pitched copy are watched.
const MOST_ROWS: usize = 64;
/// Once this many bytes are kept for comparing, uploads are sampled.
const MOST_BYTES: usize = 256 << 20;
const SAMPLES: usize = 64;
const SAMPLE_BYTES: usize = 1024;

#[derive(Default)]
pub struct Watches {
    /// They are numbered in the order of their making.
    all: BTreeMap<u64, Watch>,
    made: u64,
    by_copy: BTreeSet<(Point, u64)>,
    by_address: Intervals,
    /// How many bytes they keep for comparing.
    kept_bytes: usize,
    /// By stream, the unfinished operations that may wait for the host or run its code. The host may
    /// use the memory of a copy until those before the copy have finished.
    handoffs: BTreeMap<Handle, VecDeque<Handoff>>,
    /// The host memory that the running operation uses, and whether it may write there.
    in_use: Vec<(Range<u64>, bool, Lift)>,
}

struct Handoff {
    point: Point,
    /// The watches that cannot be armed before it has finished.
    watches: Vec<u64>,
}

struct Watch {
    /// They come first, to be dropped before the memory.
    guards: Vec<Guard>,
    piece: Piece,
    copy: Operation,
    mark: Mark,
    is_download: bool,
    /// Parts of the piece, with what they held.
    before: Vec<(Piece, Vec<u8>)>,
}

impl Watch {
    fn parts_to_compare(&self, kept_bytes: usize) -> Vec<Piece> {
        let (piece, len) = (&self.piece, self.piece.len());
        let (count, bytes) = match self.is_download {
            true => (2, page_size() as usize),
            false if kept_bytes + len > MOST_BYTES => (SAMPLES, SAMPLE_BYTES),
            false => (1, len),
        };
        if len <= count * bytes {
            return vec![piece.clone()];
        }
        (0..count).map(|index| piece.part((len - bytes) * index / (count - 1), bytes)).collect()
    }

    /// The first byte that is not what it was.
    fn first_change(&self) -> Option<u64> {
        self.before.iter().find_map(|(part, before)| {
            let _lift = Lift::new(part.range.clone());
            // SAFETY: the part is open, and a watch ends before its memory is freed.
            let now = unsafe { std::slice::from_raw_parts(part.pointer(), part.len()) };
            let at = (now != before).then(|| now.iter().zip(before).position(|(a, b)| a != b));
            Some(part.range.start + at?? as u64)
        })
    }
}

/// The rest of a download's first and last page, as far as that may be protected with it. An access
/// there only opens the page.
fn margins(
    Piece { region, range }: &Piece,
    even_if_shared: bool,
) -> impl Iterator<Item = Range<u64>> + use<> {
    let before = range.start - range.start % page_size()..range.start;
    let after = range.end..range.end.next_multiple_of(page_size());
    // What follows an allocation in its last page is nobody's.
    let margins = [
        even_if_shared.then_some(before),
        (even_if_shared || range.end == region.end()).then_some(after),
    ];
    let is_ours = region.class == Class::Pinned;
    margins.into_iter().flatten().filter(move |margin| is_ours && !margin.is_empty())
}

fn report(log: &mut Log, copy: &Operation, bytes: &Range<u64>, trespass: Trespass) {
    let verb = trespass.writes.map_or("touches", |writes| if writes { "writes" } else { "reads" });
    let message = format!(
        "the host {verb} byte {} of the pinned {}, before it knows that {copy} is complete",
        trespass.address.saturating_sub(bytes.start),
        describe(bytes),
    );
    let host = by_host(if trespass.writes == Some(false) { "host read" } else { "host write" });
    log.report(Kind::Race, message, vec![copy.clone(), host.which(verb)], Some(bytes.clone()));
}

impl Watches {
    /// The streams that the host must be able to see complete.
    pub fn streams(&self) -> impl Iterator<Item = Handle> {
        self.by_copy.iter().map(|(copy, _)| copy.stream)
    }

    fn add(&mut self, watch: Watch) {
        self.by_copy.insert((watch.mark.point, self.made));
        self.by_address.insert(self.made, &watch.piece.range);
        self.all.insert(self.made, watch);
        self.made += 1;
    }

    fn remove(&mut self, number: u64) {
        if let Some(watch) = self.all.remove(&number) {
            self.by_copy.remove(&(watch.mark.point, number));
            self.by_address.remove(number, &watch.piece.range);
            self.kept_bytes -= watch.before.iter().map(|(part, _)| part.len()).sum::<usize>();
        }
    }

    fn select(&self, filter: impl Fn(&Watch) -> bool) -> Vec<u64> {
        self.all.iter().filter(|(_, watch)| filter(watch)).map(|(&number, _)| number).collect()
    }

    /// An unfinished handoff that a watch's copy follows, and that is the last such of its stream.
    fn handoff_before(&mut self, number: u64) -> Option<&mut Handoff> {
        let mark = &self.all[&number].mark;
        let handoffs = self.handoffs.values_mut().find(|it| mark.follows(it[0].point))?;
        let count = handoffs.partition_point(|handoff| mark.follows(handoff.point));
        Some(&mut handoffs[count - 1])
    }

    /// Compares the bytes of these watches for the last time.
    fn compare(&mut self, log: &mut Log, numbers: &[u64]) {
        let mut reported = None;
        for number in numbers {
            let Some(watch) = self.all.get_mut(number) else { continue };
            if let Some(address) =
                watch.first_change().filter(|_| reported != Some(watch.mark.point))
            {
                let trespass = Trespass { address, writes: Some(true) };
                report(log, &watch.copy, &watch.piece.range, trespass);
                reported = Some(watch.mark.point);
            }
            self.kept_bytes -= watch.before.drain(..).map(|(part, _)| part.len()).sum::<usize>();
        }
    }

    fn end(&mut self, log: &mut Log, numbers: Vec<u64>) {
        for &number in &numbers {
            self.all.entry(number).and_modify(|watch| watch.guards.clear());
        }
        self.compare(log, &numbers);
        numbers.into_iter().for_each(|number| self.remove(number));
    }
}

impl State {
    /// Ends the watches of the copies that the host has seen complete since its clock was `before`.
    pub(super) fn end_watches_seen_since(&mut self, before: &Clock) {
        if self.watches.all.is_empty() {
            return;
        }
        let up_to = |last: Point| {
            self.watches.by_copy.range((Point { number: 0, ..last }, 0)..=(last, u64::MAX))
        };
        let seen = self.checker.host.news_since(before).into_iter().flat_map(up_to);
        let mut numbers = Vec::from_iter(seen.map(|&(_, number)| number));
        numbers.sort_unstable();
        self.watches.end(&mut self.log, numbers);
    }

    /// Ends the watches of memory that is being freed.
    pub(super) fn end_watches_of(&mut self, bytes: &Range<u64>) {
        self.watches.end(&mut self.log, self.watches.by_address.overlapping(bytes));
    }

    /// Ends every watch as the process exits, when memory that the program owns may be gone.
    pub(super) fn end_all_watches(&mut self) {
        self.check_system_calls();
        let foreign = self.watches.select(|watch| watch.piece.region.class != Class::Pinned);
        foreign.into_iter().for_each(|number| self.watches.remove(number));
        self.watches.end(&mut self.log, self.watches.select(|_| true));
    }

    /// Comes before the running operation touches host memory.
    pub(super) fn open_to_device(&mut self, bytes: Range<u64>, writes: bool) {
        if self.watches.in_use.iter().any(|(range, wrote, _)| *range == bytes && *wrote >= writes) {
            return;
        }
        self.watches.in_use.push((bytes.clone(), writes, Lift::new(bytes.clone())));
        if writes {
            self.watches.compare(&mut self.log, &self.watches.by_address.overlapping(&bytes));
        }
    }

    /// Comes before a kernel or a fill touches host memory. By a flag there, it may tell the host
    /// that the copies before it are complete.
    pub(super) fn open_for_signal(&mut self, bytes: Range<u64>, mark: &Mark) {
        let earlier = self.watches.select(|watch| mark.follows(watch.mark.point));
        self.watches.end(&mut self.log, earlier);
        self.open_to_device(bytes, true);
    }

    /// Opens the host memory that a stream's first operation names.
    pub(super) fn open_for(&mut self, stream: Handle) {
        let Op { work, mark, .. } = &self.streams[&stream].queue[0];
        let hull = |pieces: &[Piece]| {
            let pieces = pieces
                .iter()
                .filter(|piece| piece.region.is_host() && piece.region.class != Class::Staging);
            pieces
                .map(|piece| piece.range.clone())
                .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
        };
        match work {
            Work::Copy(copy) => {
                for (bytes, writes) in [(hull(&copy.from.0), false), (hull(&copy.to.0), true)] {
                    bytes.into_iter().for_each(|bytes| self.open_to_device(bytes, writes));
                }
            }
            Work::Fill(span, _) => {
                if let Some((bytes, mark)) = hull(&span.0).map(|bytes| (bytes, mark.clone())) {
                    self.open_for_signal(bytes, &mark);
                }
            }
            _ => {}
        }
    }

    /// A system call that is given guarded memory fails instead of faulting. So on entering the
    /// driver, a thread whose last error is `EFAULT` has most likely used a download too early.
    pub fn check_system_calls(&mut self) {
        // SAFETY: it is this thread's `errno`, which any library call may change.
        let errno = unsafe { &mut *libc::__errno_location() };
        if *errno == libc::EFAULT {
            *errno = 0;
            if let Some(Watch { copy, piece, .. }) =
                self.watches.all.values().rfind(|it| !it.guards.is_empty())
            {
                let message = format!(
                    "a system call failed with \"Bad address\", as one does that is given the pinned {} \
                     before the host knows that {copy} is complete",
                    describe(&piece.range),
                );
                let operations = vec![copy.clone(), by_host("system call").which("touches")];
                self.log.report(Kind::Race, message, operations, Some(piece.range.clone()));
            }
        }
    }
}

impl Locked<'_> {
    /// Takes note of the operation that was just queued on a stream.
    pub(super) fn watch(&mut self, stream: Handle) {
        let state = &mut **self;
        let op = state.streams[&stream].queue.back().expect("it was just queued");
        let is_host =
            |address| window_of(address).is_none() && state.memory.live_at(address).is_some();
        let is_handoff = match &op.work {
            Work::Host(_) | Work::Flag(_) => true,
            Work::Kernel(launch) => launch.possible_pointers().any(is_host),
            _ => false,
        };
        if is_handoff {
            let handoff = Handoff { point: op.mark.point, watches: Vec::new() };
            state.watches.handoffs.entry(stream).or_default().push_back(handoff);
        }
        let Work::Copy(copy) = &op.work else { return };
        let first = state.watches.made;
        for (span, is_download) in [(&copy.from, false), (&copy.to, true)] {
            let pinned = span.0.iter().take(MOST_ROWS).filter(|piece| {
                matches!(piece.region.class, Class::Pinned | Class::Registered)
                    && piece.region.is_live()
            });
            let room = MOST_WATCHES - state.watches.all.len();
            for piece in pinned.take(room) {
                state.watches.add(Watch {
                    guards: Vec::new(),
                    piece: piece.clone(),
                    copy: op.actor.operation().which(if is_download { "writes" } else { "reads" }),
                    mark: op.mark.clone(),
                    is_download,
                    before: Vec::new(),
                });
            }
        }
        (first..self.watches.made).for_each(|number| self.arm(number));
    }

    /// Takes note that an operation has finished.
    pub(super) fn unwatch(&mut self, point: Point) {
        let handoffs = &mut self.watches.handoffs;
        let Some(of_stream) = handoffs.get_mut(&point.stream) else { return };
        let Some(handoff) = of_stream.pop_front_if(|it| it.point == point) else { return };
        if of_stream.is_empty() {
            handoffs.remove(&point.stream);
        }
        handoff.watches.into_iter().for_each(|number| self.arm(number));
    }

    /// The running operation is done with host memory.
    pub(super) fn close_to_device(&mut self) {
        self.watches.in_use.clear();
    }

    /// Begins to watch, or leaves that to the end of a handoff.
    fn arm(&mut self, number: u64) {
        let (world, watches) = (self.world, &mut self.state.watches);
        if !watches.all.contains_key(&number) {
            return;
        }
        if let Some(handoff) = watches.handoff_before(number) {
            return handoff.watches.push(number);
        }
        let watch = watches.all.get_mut(&number).expect("it was just found");
        let range = watch.piece.range.clone();
        if !watches.in_use.iter().any(|(it, writes, _)| *writes && overlap(it, &range)) {
            for part in watch.parts_to_compare(watches.kept_bytes) {
                let (_lift, mut bytes) = (Lift::new(part.range.clone()), Vec::new());
                part.append_to(&mut bytes);
                watches.kept_bytes += part.len();
                watch.before.push((part, bytes));
            }
        }
        if watch.is_download {
            let (this, point) = (world.this.clone(), watch.mark.point);
            let report = move |trespass| {
                this.upgrade().inspect(|world| world.lock().trespassed(point, trespass));
            };
            let margins = margins(&watch.piece, world.options.guards_shared_pages);
            // SAFETY: the watch holds the memory and ends before it is freed, pinned memory has
            // whole pages, and the device reaches host memory only after `open_to_device`.
            unsafe {
                watch.guards.push(Guard::new(range, report));
                watch.guards.extend(margins.map(|margin| Guard::new(margin, |_| {})));
            }
        }
    }

    fn trespassed(&mut self, point: Point, trespass: Trespass) {
        let state = &mut **self;
        let is_hit =
            |watch: &Watch| watch.is_download && watch.piece.range.contains(&trespass.address);
        let hit = state.watches.all.values().find(|it| it.mark.point == point && is_hit(it));
        if let Some(watch) = hit {
            report(&mut state.log, &watch.copy, &watch.piece.range, trespass);
        }
        state.watches.select(is_hit).into_iter().for_each(|number| state.watches.remove(number));
        // The host may be spinning until the bytes arrive.
        self.demand(point);
    }
}
