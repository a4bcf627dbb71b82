//! Vector clocks over streams.

use std::sync::Arc;

use crate::handle::Handle;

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
    /// What it follows through other streams. A stream's operations share it until one learns more.
    pub known: Arc<Clock>,
    /// What the host had seen complete when it was submitted. That is kept apart, since it can name
    /// every stream, and whatever is submitted later follows it anyway.
    pub host: Arc<Clock>,
}

impl Clock {
    fn find(&self, stream: Handle) -> Result<usize, usize> {
        self.0.binary_search_by_key(&stream, |point| point.stream)
    }

    pub fn covers(&self, point: Point) -> bool {
        self.find(point.stream).map_or(0, |at| self.0[at].number) >= point.number
    }

    pub fn points(&self) -> impl Iterator<Item = Point> {
        self.0.iter().copied()
    }

    pub fn add(&mut self, points: impl IntoIterator<Item = Point>) {
        for point in points {
            match self.find(point.stream) {
                Ok(at) => self.0[at].number = self.0[at].number.max(point.number),
                Err(at) => self.0.insert(at, point),
            }
        }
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
    /// This operation and, for each stream, the last one that it follows other than through the host.
    pub fn points(&self) -> impl Iterator<Item = Point> {
        self.known.points().chain([self.point])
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
