//! A stored picture of an allocator.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{AllocationInfo, AllocatorStats};

/// Every block of an allocator at one moment, for any self-describing serde format.
///
/// Later releases only add fields and states, so each reads what the others wrote.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Snapshot {
    /// The version of the format that wrote it, from 1.
    pub version: u32,
    /// The allocator's figures.
    pub stats: AllocatorStats,
    /// Its regions and its paged ranges, in order of address.
    pub segments: Vec<SegmentSnapshot>,
}

/// One region, or a paged range: the allocator's own, or that of a buffer that grows in place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SegmentSnapshot {
    /// Where it starts.
    pub address: u64,
    /// Its size in bytes, with or without memory behind them.
    pub size: u64,
    /// The size of a page, if this is a paged range.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub page_size: Option<u64>,
    /// The blocks that make it up, in order of address. Neighbours in one free state are joined.
    pub blocks: Vec<BlockSnapshot>,
}

/// One block of a segment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BlockSnapshot {
    /// Where it starts.
    pub address: u64,
    /// Its size in bytes.
    pub size: u64,
    /// What it is used for.
    pub state: BlockState,
    /// A live block's allocation number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<u64>,
    /// The bytes that were asked for a live block.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requested_size: Option<u64>,
    /// A live block's name, if it was given one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
}

/// What a block is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum BlockState {
    /// Allocated.
    Live,
    /// Free, and kept for a stream until its queued work is known to have finished.
    Pending,
    /// Free for anyone.
    Cached,
    /// Addresses with no memory behind them.
    Unmapped,
    /// A state that a later release wrote.
    #[serde(other)]
    Unknown,
}

impl Snapshot {
    pub(super) fn new(stats: AllocatorStats, segments: Vec<SegmentSnapshot>) -> Self {
        Self { version: 1, stats, segments }
    }

    /// The blocks of all segments, in order of address.
    pub fn blocks(&self) -> impl Iterator<Item = &BlockSnapshot> {
        self.segments.iter().flat_map(|segment| &segment.blocks)
    }
}

impl SegmentSnapshot {
    pub(super) fn push(&mut self, block: BlockSnapshot) {
        self.size += block.size;
        match self.blocks.last_mut() {
            _ if block.size == 0 => {}
            Some(last) if last.state == block.state && block.id.is_none() => {
                last.size += block.size
            }
            _ => self.blocks.push(block),
        }
    }
}

impl BlockSnapshot {
    pub(super) fn new(span: Range<u64>, state: BlockState) -> Self {
        let (address, size) = (span.start, span.end - span.start);
        Self { address, size, state, id: None, requested_size: None, label: None }
    }

    pub(super) fn live(info: &AllocationInfo) -> Self {
        Self {
            address: info.address.get(),
            size: info.size as u64,
            state: BlockState::Live,
            id: Some(info.id),
            requested_size: Some(info.requested_size as u64),
            label: info.label.map(str::to_owned),
        }
    }
}
