//! The pieces into which memory is cut, linked in order of address.

use std::ops::{Index, IndexMut, Range};

use super::changes::{Changes, Reader};

/// A chunk's place in [`Chunks`].
pub(super) type ChunkId = u32;

/// Ends every list. It is a real entry, so that links can be written without a test.
pub(super) const NONE: ChunkId = 0;

/// A stream's place in the heap's table of free lists.
pub type ListId = u32;

/// The list of memory that no work touches, and of requests that have no stream.
pub(super) const IDLE: ListId = 0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Status {
    Live {
        id: u64,
        requested: usize,
    },
    /// Free, in the bins of the idle list.
    Idle,
    /// Free, in the bins of a stream whose work up to `number` may touch `from..to`.
    ///
    /// The rest of the chunk is idle memory that has joined it, and that others can take back.
    Pending {
        list: ListId,
        number: u64,
        from: u64,
        to: u64,
    },
    /// Free, but in no bin: it is in the heap's queue of deferred chunks.
    Deferred,
    /// Whole pages with no memory behind them.
    Unmapped,
    /// Not a chunk: [`NONE`], or an entry that waits to be used again.
    Unused,
}

impl Status {
    /// What this status of a free chunk means for a part of it.
    pub(super) fn within(self, part: Range<u64>) -> Self {
        let Self::Pending { list, number, from, to } = self else { return self };
        let (from, to) = (from.max(part.start), to.min(part.end));
        if from < to { Self::Pending { list, number, from, to } } else { Self::Idle }
    }

    /// The list whose bins hold the chunk, if any do.
    pub(super) fn list(self) -> Option<ListId> {
        match self {
            Self::Idle => Some(IDLE),
            Self::Pending { list, .. } => Some(list),
            _ => None,
        }
    }

    /// Whether it is memory that nobody owns.
    pub(super) fn is_free(self) -> bool {
        matches!(self, Self::Idle | Self::Pending { .. } | Self::Deferred)
    }

    /// Whether it is addresses that nobody owns.
    pub(super) fn is_vacant(self) -> bool {
        self.is_free() || self == Self::Unmapped
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Chunk {
    pub(super) address: u64,
    pub(super) size: u64,
    /// The neighbours within one region or range.
    pub(super) below: ChunkId,
    pub(super) above: ChunkId,
    /// The neighbours within one bin, or among deferred chunks. Unused entries are chained through `older`.
    pub(super) newer: ChunkId,
    pub(super) older: ChunkId,
    pub(super) status: Status,
    /// In a free chunk, nothing from this address up was freed or mapped in the current period.
    pub(super) used_to: u64,
}

impl Chunk {
    fn unlinked(span: Range<u64>, status: Status) -> Self {
        let (address, size) = (span.start, span.end - span.start);
        Self {
            address,
            size,
            below: NONE,
            above: NONE,
            newer: NONE,
            older: NONE,
            status,
            used_to: 0,
        }
    }

    pub(super) fn end(&self) -> u64 {
        self.address + self.size
    }

    pub(super) fn span(&self) -> Range<u64> {
        self.address..self.end()
    }

    /// The part of a pending or deferred chunk that its work may touch.
    pub(super) fn busy_span(&self) -> Range<u64> {
        if let Status::Pending { from, to, .. } = self.status { from..to } else { self.span() }
    }
}

pub(super) struct Chunks {
    entries: Vec<Chunk>,
    unused: ChunkId,
    changes: Changes,
    /// How often a chunk has been read, which measures work without a clock.
    #[cfg(test)]
    pub(super) reads: std::cell::Cell<u64>,
}

impl Default for Chunks {
    fn default() -> Self {
        Self {
            entries: vec![Chunk::unlinked(0..0, Status::Unused)],
            unused: NONE,
            changes: Changes::default(),
            #[cfg(test)]
            reads: Default::default(),
        }
    }
}

impl Chunks {
    /// Adds a chunk with no neighbours.
    pub(super) fn add(&mut self, span: Range<u64>, status: Status) -> ChunkId {
        let id = self.store(Chunk::unlinked(span, status));
        self.changes.note(id);
        id
    }

    /// Every chunk that is cut, joined or put to another use is given its status here afterwards.
    #[inline]
    pub(super) fn set_status(&mut self, id: ChunkId, status: Status) {
        self[id].status = status;
        self.changes.note(id);
    }

    /// A chunk that has changed since the reader last had it.
    pub(super) fn next_changed(&mut self, reader: Reader) -> Option<(ChunkId, Chunk)> {
        loop {
            let id = self.changes.next(reader)?;
            if self[id].status != Status::Unused {
                return Some((id, self[id]));
            }
        }
    }

    pub(super) fn is_pending(&self, id: ChunkId, list: ListId) -> bool {
        matches!(self[id].status, Status::Pending { list: theirs, .. } if theirs == list)
    }

    fn store(&mut self, chunk: Chunk) -> ChunkId {
        if self.unused == NONE {
            self.entries.push(chunk);
            return ChunkId::try_from(self.entries.len() - 1).expect("under 256 GiB of chunks");
        }
        let id = self.unused;
        self.unused = std::mem::replace(&mut self[id], chunk).older;
        id
    }

    /// Forgets a chunk that nothing links to.
    pub(super) fn remove(&mut self, id: ChunkId) {
        self[id].status = Status::Unused;
        self[id].older = self.unused;
        self.unused = id;
    }

    /// Cuts a chunk that is in no bin at an address inside it, and returns the upper part.
    pub(super) fn cut(&mut self, id: ChunkId, at: u64, upper_status: Status) -> ChunkId {
        let Chunk { above, used_to, .. } = self[id];
        let upper = Chunk::unlinked(at..self[id].end(), upper_status);
        let upper = self.store(Chunk { below: id, above, used_to, ..upper });
        self[above].below = upper;
        let lower = &mut self[id];
        lower.above = upper;
        lower.size = at - lower.address;
        upper
    }

    /// Makes a chunk swallow the one above it. Neither is in a bin.
    pub(super) fn join(&mut self, lower: ChunkId, upper: ChunkId) {
        let (size, above) = (self[upper].size, self[upper].above);
        self[above].below = lower;
        self[lower].above = above;
        self[lower].size += size;
        self[lower].used_to = self[lower].used_to.max(self[upper].used_to);
        self.remove(upper);
    }

    /// Every chunk, in no order.
    pub(super) fn iter(&self) -> impl Iterator<Item = (ChunkId, &Chunk)> {
        let all = (0..self.entries.len() as ChunkId).map(|id| (id, &self[id]));
        all.filter(|(_, chunk)| chunk.status != Status::Unused)
    }

    /// A chunk and those above it, to the end of its region or range.
    pub(super) fn upward(&self, first: ChunkId) -> impl Iterator<Item = (ChunkId, &Chunk)> {
        let ids = std::iter::successors(Some(first), |&id| Some(self[id].above));
        ids.take_while(|&id| id != NONE).map(|id| (id, &self[id]))
    }
}

impl Index<ChunkId> for Chunks {
    type Output = Chunk;

    fn index(&self, id: ChunkId) -> &Chunk {
        #[cfg(test)]
        self.reads.update(|reads| reads + 1);
        &self.entries[id as usize]
    }
}

impl IndexMut<ChunkId> for Chunks {
    fn index_mut(&mut self, id: ChunkId) -> &mut Chunk {
        &mut self.entries[id as usize]
    }
}
