//! Vector clocks over streams.

use std::sync::Arc;

use crate::world::Handle;

/// An operation: its stream and its number there, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Point {
    pub stream: Handle,
    pub number: u64,
}

/// For each stream, the last of its operations that is known to come first. Sorted by stream.
#[derive(Clone, Default)]
pub struct Clock(Vec<Point>);

/// An operation together with all that is ordered before it.
#[derive(Clone)]
pub struct Mark {
    pub point: Point,
    /// Shared by a stream's operations until one learns something new.
    pub known: Arc<Clock>,
}

impl Clock {
    fn find(&self, stream: Handle) -> Result<usize, usize> {
        self.0.binary_search_by_key(&stream, |point| point.stream)
    }

    pub fn covers(&self, point: Point) -> bool {
        self.find(point.stream).map_or(0, |at| self.0[at].number) >= point.number
    }

    pub fn covers_all(&self, other: &Self) -> bool {
        other.0.iter().all(|&point| self.covers(point))
    }

    pub fn add(&mut self, point: Point) {
        match self.find(point.stream) {
            Ok(at) => self.0[at].number = self.0[at].number.max(point.number),
            Err(at) if point.number > 0 => self.0.insert(at, point),
            Err(_) => {}
        }
    }

    pub fn join(&mut self, other: &Self) {
        other.0.iter().for_each(|&point| self.add(point));
    }

    pub fn join_mark(&mut self, mark: &Mark) {
        self.join(&mark.known);
        self.add(mark.point);
    }

    /// Drops the streams that no longer matter.
    pub fn retain(&mut self, matters: impl Fn(Handle) -> bool) {
        self.0.retain(|point| matters(point.stream));
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.0.len()
    }
}

impl Mark {
    /// Whether `point` is this operation or is ordered before it.
    pub fn follows(&self, point: Point) -> bool {
        if point.stream == self.point.stream {
            point.number <= self.point.number
        } else {
            self.known.covers(point)
        }
    }
}
