//! A block held by a program that uses the allocator alone.

use std::fmt;
use std::sync::Arc;

use se_platform::DeviceAddress;

use super::{BfcAllocator, Block};
use crate::order::Fences;

/// Memory from [`BfcAllocator::allocate`]. Dropping it frees it, so nothing can be freed twice.
///
/// It is only an address: whoever queues work on it must keep it alive until that work is done.
/// Typed buffers do that by themselves.
#[must_use = "dropping an allocation frees it"]
pub struct Allocation<'a> {
    owner: Owner<'a>,
    /// `None` for zero bytes.
    block: Option<Block>,
}

enum Owner<'a> {
    Borrowed(&'a BfcAllocator),
    Shared(Arc<BfcAllocator>),
}

/// The facts about one live allocation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct AllocationInfo {
    /// Its number: the allocator's first allocation is 1, and each later one is 1 more. While several
    /// threads allocate at once, a small buffer may take over that of one which its stream just freed.
    pub id: u64,
    /// Where it starts.
    pub address: DeviceAddress,
    /// The bytes of its block.
    pub size: usize,
    /// The bytes that were asked for.
    pub requested_size: usize,
    pub(super) label: Option<&'static str>,
}

impl AllocationInfo {
    /// The name that it was given.
    pub fn label(&self) -> Option<&str> {
        self.label
    }
}

impl<'a> Allocation<'a> {
    pub(super) fn borrowing(allocator: &'a BfcAllocator, block: Option<Block>) -> Self {
        Self { owner: Owner::Borrowed(allocator), block }
    }

    pub(super) fn sharing(allocator: Arc<BfcAllocator>, block: Option<Block>) -> Self {
        Self { owner: Owner::Shared(allocator), block }
    }

    fn allocator(&self) -> &BfcAllocator {
        match &self.owner {
            Owner::Borrowed(allocator) => allocator,
            Owner::Shared(allocator) => allocator,
        }
    }

    /// Where it starts, or null if it is empty.
    pub fn address(&self) -> DeviceAddress {
        self.block.map_or(DeviceAddress::NULL, |block| block.address())
    }

    /// Its id, sizes and label. An empty allocation has zeros.
    pub fn info(&self) -> AllocationInfo {
        self.block
            .and_then(|block| self.allocator().shared.heap.lock().describe(&block))
            .unwrap_or_default()
    }

    /// Names it in snapshots and in accounts of exhaustion.
    pub fn set_label(&self, label: &'static str) {
        if let Some(block) = &self.block {
            self.allocator().set_label(block, label);
        }
    }
}

impl Drop for Allocation<'_> {
    fn drop(&mut self) {
        if let Some(block) = self.block {
            self.allocator().free_block(block, Fences::new());
        }
    }
}

impl fmt::Debug for Allocation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Allocation({} bytes at {:?})", self.info().requested_size, self.address())
    }
}
