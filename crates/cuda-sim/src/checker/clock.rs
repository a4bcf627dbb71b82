//! Vector clocks over streams.
//!
//! Every operation keeps its clock, so clocks are trees that share their unchanged nodes. Each node
//! names the operation that it was made for, which lets a join skip all that one side already
//! follows. So a wait costs as much as it teaches, however many streams there are.

use std::array;
use std::sync::Arc;

use crate::handle::Handle;

/// How many slots, and how many subtrees, a node has.
const WIDTH: usize = 8;

/// An operation: its stream and its number there, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Point {
    pub stream: Handle,
    pub number: u64,
    /// The stream's place in clocks. Once it is forgotten, one with a higher handle may have that.
    pub slot: usize,
}

impl Point {
    const NONE: Self = Self { stream: Handle::NULL, number: 0, slot: 0 };

    fn follows_on_stream(self, other: Self) -> bool {
        self.stream == other.stream && self.number >= other.number
    }
}

/// For each stream, the last of its operations that is known to come first.
#[derive(Clone, Default)]
pub struct Clock {
    root: Tree,
    /// Whether it may cover an operation and not all that this follows.
    has_gaps: bool,
}

type Tree = Option<Arc<Node>>;

#[derive(Clone)]
struct Node {
    latest: [Point; WIDTH],
    /// A higher slot is in subtree `slot % WIDTH`, as `slot / WIDTH - 1`.
    subtrees: [Tree; WIDTH],
    /// An operation that follows all that is in this node and under it.
    made_for: Option<Point>,
}

/// An operation together with all that is ordered before it.
#[derive(Clone)]
pub struct Mark {
    pub point: Point,
    /// What it follows through other streams.
    pub known: Clock,
    /// What the host had seen complete when it was submitted. That is kept apart, since whatever is
    /// submitted later follows it anyway.
    pub host: Clock,
}

impl Clock {
    pub fn covers(&self, point: Point) -> bool {
        let (mut tree, mut slot) = (&self.root, point.slot);
        while let Some(node) = tree {
            if slot < WIDTH {
                return point.number == 0 || node.latest[slot].follows_on_stream(point);
            }
            (tree, slot) = (&node.subtrees[slot % WIDTH], slot / WIDTH - 1);
        }
        point.number == 0
    }

    /// Adds an operation and what it follows through streams. If this is a stream's clock, `next` is
    /// the operation that it will belong to.
    pub fn join(&mut self, mark: &Mark, next: Option<Point>) {
        let ours = |point| {
            next.is_some_and(|next| next.follows_on_stream(point))
                || !self.has_gaps && self.covers(point)
        };
        if mark.point.number > 0 && ours(mark.point) {
            return;
        }
        let theirs = |point| mark.point.follows_on_stream(point) || mark.known.covers(point);
        self.root = Join { ours: &ours, theirs: &theirs, next }.merge(&self.root, &mark.known.root);
        self.raise(mark.point, next);
    }

    /// Adds an operation without what it follows.
    pub fn add_alone(&mut self, point: Point) {
        self.has_gaps = true;
        self.raise(point, None);
    }

    fn raise(&mut self, point: Point, made_for: Option<Point>) {
        if self.covers(point) {
            return;
        }
        let (mut tree, mut slot) = (&mut self.root, point.slot);
        loop {
            let node = Arc::make_mut(tree.get_or_insert_with(|| Arc::new(Node::EMPTY)));
            node.made_for = made_for;
            if slot < WIDTH {
                return node.latest[slot] = node.latest[slot].max(point);
            }
            (tree, slot) = (&mut node.subtrees[slot % WIDTH], slot / WIDTH - 1);
        }
    }

    /// The last operation of each stream of which it knows more than it did as `earlier`.
    pub fn news_since(&self, earlier: &Self) -> Vec<Point> {
        let (mut news, mut pairs) = (Vec::new(), vec![(&self.root, &earlier.root)]);
        while let Some((now, then)) = pairs.pop() {
            let Some(now) = now.as_deref() else { continue };
            let then = then.as_deref().unwrap_or(const { &Node::EMPTY });
            if !std::ptr::eq(now, then) {
                let changed = now.latest.iter().zip(&then.latest).filter(|(now, then)| now != then);
                news.extend(changed.map(|(now, _)| now));
                pairs.extend(now.subtrees.iter().zip(&then.subtrees));
            }
        }
        news
    }

    /// Adds the address of each of its nodes.
    #[cfg(test)]
    pub fn list_nodes(&self, nodes: &mut std::collections::BTreeSet<usize>) {
        let mut trees = vec![&self.root];
        while let Some(tree) = trees.pop() {
            let new = tree.iter().filter(|node| nodes.insert(Arc::as_ptr(node).addr()));
            trees.extend(new.flat_map(|node| &node.subtrees));
        }
    }
}

impl Node {
    const EMPTY: Self =
        Self { latest: [Point::NONE; WIDTH], subtrees: [const { None }; WIDTH], made_for: None };
}

/// Whether each of two clocks has all that an operation follows.
struct Join<'a> {
    ours: &'a dyn Fn(Point) -> bool,
    theirs: &'a dyn Fn(Point) -> bool,
    next: Option<Point>,
}

impl Join<'_> {
    fn merge(&self, ours: &Tree, theirs: &Tree) -> Tree {
        let (Some(ours), Some(theirs)) = (ours, theirs) else {
            return ours.as_ref().or(theirs.as_ref()).cloned();
        };
        Some(if Arc::ptr_eq(ours, theirs) || theirs.made_for.is_some_and(self.ours) {
            Arc::clone(ours)
        } else if ours.made_for.is_some_and(self.theirs) {
            Arc::clone(theirs)
        } else {
            Arc::new(Node {
                latest: array::from_fn(|at| ours.latest[at].max(theirs.latest[at])),
                subtrees: array::from_fn(|at| self.merge(&ours.subtrees[at], &theirs.subtrees[at])),
                made_for: self.next,
            })
        })
    }
}

impl Mark {
    /// Stands for no operation, only for those that `known` covers.
    pub fn after(known: &Clock) -> Self {
        Self { point: Point::NONE, known: known.clone(), host: Clock::default() }
    }

    /// Whether `point` is this operation or is ordered before it.
    pub fn follows(&self, point: Point) -> bool {
        if point.stream == self.point.stream {
            point.number <= self.point.number
        } else {
            self.known.covers(point) || self.host.covers(point)
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    /// A mark, beside the plain vector clock that it must agree with.
    type Modelled = (Mark, BTreeMap<Handle, u64>);

    fn new_stream(handle: u64, slot: usize) -> Modelled {
        let point = Point { stream: Handle(handle), number: 0, slot };
        (Mark { point, ..Mark::after(&Clock::default()) }, BTreeMap::new())
    }

    fn learn(model: &mut BTreeMap<Handle, u64>, from: &BTreeMap<Handle, u64>) {
        for (&stream, &number) in from {
            model.entry(stream).and_modify(|known| *known = number.max(*known)).or_insert(number);
        }
    }

    #[test]
    fn clocks_agree_with_plain_vectors_while_streams_come_and_go() {
        for (seed, count) in [(0, 3), (1, 20), (2, 90)] {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut streams = Vec::from_iter((0..count).map(|at| new_stream(at as u64 + 1, at)));
            let (mut events, mut host) = (streams.clone(), (Clock::default(), BTreeMap::new()));
            for step in 0..1500 {
                let slot = random.usize(..count);
                if random.u8(..40) == 0 {
                    streams[slot] = new_stream(1000 + step, slot);
                }
                let (mark, model) = &mut streams[slot];
                mark.point.number += 1;
                model.insert(mark.point.stream, mark.point.number);
                for _ in 0..random.u8(..3) {
                    let (event, its_model) = &events[random.usize(..count)];
                    mark.known.join(event, Some(mark.point));
                    learn(model, its_model);
                }
                let (mark, model) = &streams[slot];
                events[random.usize(..count)] = streams[slot].clone();

                let (before, model_before) = host.clone();
                match random.u8(..10) {
                    0 if step > 1000 => {
                        host.0.add_alone(mark.point);
                        host.1.insert(mark.point.stream, mark.point.number);
                    }
                    1 => {
                        host.0.join(mark, None);
                        learn(&mut host.1, model);
                    }
                    _ => {}
                }
                let news = host.0.news_since(&before);
                for (Mark { point, .. }, _) in &streams {
                    let last = |model: &BTreeMap<_, u64>, more| {
                        let number = model.get(&point.stream).copied().unwrap_or(0) + more;
                        Point { number, ..*point }
                    };
                    assert!(mark.follows(last(model, 0)) && !mark.follows(last(model, 1)));
                    let seen = last(&host.1, 0);
                    assert!(host.0.covers(seen) && !host.0.covers(last(&host.1, 1)));
                    assert_eq!(news.contains(&seen), seen != last(&model_before, 0));
                }
            }
        }
    }
}
