//! A queue's limits.

use xla_literal::Shape;

/// How much a queue may hold. Producers wait while it is at either limit.
///
/// An item counts from when its place is reserved until it has been both copied and taken. A producer
/// that waits for bytes goes before later ones, so small items do not starve a large one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct QueueOptions {
    pub(super) max_items: usize,
    pub(super) max_bytes: Option<usize>,
    pub(super) shape: Option<Shape>,
}

impl QueueOptions {
    /// 8 items and 256 MiB, or fewer bytes if the device's pools are small.
    pub fn new() -> Self {
        Self { max_items: 8, max_bytes: None, shape: None }
    }

    /// The most items. 0 counts as 1.
    pub fn max_items(mut self, items: usize) -> Self {
        self.max_items = items.max(1);
        self
    }

    /// The most bytes. A larger item is admitted, alone.
    pub fn max_bytes(mut self, bytes: usize) -> Self {
        self.max_bytes = Some(bytes);
        self
    }

    /// The shape of every item, in which a dynamic dimension is a bound, as in `s32[<=4096]`. Sending
    /// any other gives `InvalidArgument` at once, and the feed goes on. By default any shape will do.
    pub fn shape(mut self, shape: Shape) -> Self {
        self.shape = Some(shape);
        self
    }
}

impl Default for QueueOptions {
    fn default() -> Self {
        Self::new()
    }
}
