//! One allocation or mapping, and runs of bytes within such.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use smallvec::{SmallVec, smallvec};

use super::Storage;
use crate::Leak;
use crate::code::Result;
use crate::handle::Handle;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Device,
    /// A module's global or constant variable.
    Variable,
    /// From `malloc` in a kernel.
    Heap,
    /// Stream-ordered memory from this pool.
    Pooled(Handle),
    /// A mapping of this physical allocation.
    Mapped(Handle),
    /// What a graph's node allocates, in each launch anew.
    Graph,
    /// Host memory that every device reaches.
    Managed,
    ManagedVariable,
    Pinned,
    Registered,
    /// The program's own memory at one end of a copy. It is not in the address space.
    Pageable,
    /// The driver's own copy of pageable memory, which has no address in the program.
    Staging,
}

pub struct Region {
    pub start: u64,
    pub len: u64,
    pub storage: Arc<Storage>,
    pub class: Class,
    pub made_by: &'static str,
    /// The context it ends with. Null for pooled and mapped memory.
    pub context: Handle,
    pub device: usize,
    pub host_flags: u32,
    /// For a mapping, the devices that were granted access: a bit per device index.
    pub readers: AtomicU64,
    pub writers: AtomicU64,
    /// Set when the program gives it up. Stream-ordered memory is `freed` only later.
    pub given_up: OnceLock<()>,
    pub freed: OnceLock<Freed>,
}

pub struct Freed {
    pub by: &'static str,
    /// The number of operations submitted until then.
    pub tick: u64,
    /// Whether the program had to wait for those operations first.
    pub needed_wait: bool,
}

impl Region {
    pub fn new(start: u64, storage: Arc<Storage>, class: Class, made_by: &'static str) -> Self {
        Self {
            start,
            len: storage.len,
            storage,
            class,
            made_by,
            context: Handle::NULL,
            device: 0,
            host_flags: 0,
            readers: AtomicU64::new(0),
            writers: AtomicU64::new(0),
            given_up: OnceLock::new(),
            freed: OnceLock::new(),
        }
    }

    pub fn end(&self) -> u64 {
        self.start + self.len
    }

    pub fn is_host(&self) -> bool {
        use Class::*;
        self.is_managed() || matches!(self.class, Pinned | Registered | Pageable | Staging)
    }

    pub fn is_managed(&self) -> bool {
        matches!(self.class, Class::Managed | Class::ManagedVariable)
    }

    pub fn is_variable(&self) -> bool {
        matches!(self.class, Class::Variable | Class::ManagedVariable)
    }

    pub fn is_live(&self) -> bool {
        self.given_up.get().is_none()
    }

    /// Whether `cuMemSetAccess` let `device` in.
    pub fn grants(&self, device: usize, write: bool) -> bool {
        let devices = if write { &self.writers } else { &self.readers };
        devices.load(Ordering::Relaxed) >> device & 1 == 1
    }

    pub fn whole(self: &Arc<Self>) -> Piece {
        Piece { region: Arc::clone(self), range: self.start..self.end() }
    }

    /// Writes `contents`, and zeros after them.
    pub fn initialize(self: &Arc<Self>, contents: &[u8]) {
        let mut contents = contents.to_vec();
        contents.resize(self.len as usize, 0);
        Span(smallvec![self.whole()]).write(&contents);
        self.whole().set_written(true);
    }

    pub fn as_leak(&self) -> Leak {
        Leak { made_by: self.made_by, handle: self.start, bytes: self.len }
    }
}

/// Addresses within one region. Never empty.
#[derive(Clone)]
pub struct Piece {
    pub region: Arc<Region>,
    pub range: Range<u64>,
}

impl Piece {
    pub fn len(&self) -> usize {
        (self.range.end - self.range.start) as usize
    }

    pub fn offsets(&self) -> Range<u64> {
        self.range.start - self.region.start..self.range.end - self.region.start
    }

    /// Its place in the checker's space.
    pub fn keys(&self) -> Range<u64> {
        let (key, offsets) = (self.region.storage.key, self.offsets());
        key + offsets.start..key + offsets.end
    }

    pub fn pointer(&self) -> *mut u8 {
        self.region.storage.pointer(self.offsets().start)
    }

    /// The `len` bytes that start `skip` bytes in.
    pub fn part(&self, skip: usize, len: usize) -> Self {
        assert!(skip + len <= self.len());
        let start = self.range.start + skip as u64;
        Self { region: Arc::clone(&self.region), range: start..start + len as u64 }
    }

    /// The addresses in it that nothing wrote.
    pub fn unwritten(&self) -> impl Iterator<Item = Range<u64>> + use<> {
        let start = self.region.start;
        let gaps = self.region.storage.unwritten(&self.offsets());
        gaps.into_iter().map(move |gap| start + gap.start..start + gap.end)
    }

    pub fn set_written(&self, written: bool) {
        self.region.storage.set_written(self.offsets(), written);
    }

    pub fn append_to(&self, bytes: &mut Vec<u8>) {
        bytes.reserve(self.len());
        // SAFETY: the piece lies within its storage, and the room was just reserved.
        unsafe {
            bytes
                .as_mut_ptr()
                .add(bytes.len())
                .copy_from_nonoverlapping(self.pointer(), self.len());
            bytes.set_len(bytes.len() + self.len());
        }
    }
}

/// Bytes in order. Only adjacent mappings, and the rows of pitched memory, make several pieces.
#[derive(Clone, Default)]
pub struct Span(pub SmallVec<[Piece; 1]>);

impl Span {
    /// Memory of the driver's own for the pageable side of a copy.
    pub fn staging(len: u64) -> Result<Self> {
        let region = Region::new(0, Arc::new(Storage::staging(len)?), Class::Staging, "");
        Ok(Self(smallvec![Arc::new(region).whole()]))
    }

    /// A copy of its `len` bytes in staging memory.
    pub fn staged(&self, len: u64) -> Result<Self> {
        let (staging, mut offset) = (Self::staging(len)?, 0);
        for piece in &self.0 {
            let part = staging.0[0].part(offset, piece.len());
            // SAFETY: both pieces lie within their storage and are equally long.
            unsafe { part.pointer().copy_from_nonoverlapping(piece.pointer(), piece.len()) };
            offset += piece.len();
        }
        Ok(staging)
    }

    pub fn is_host(&self) -> bool {
        self.0.iter().any(|piece| piece.region.is_host())
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.0.iter().for_each(|piece| piece.append_to(&mut bytes));
        bytes
    }

    pub fn write(&self, mut bytes: &[u8]) {
        for piece in &self.0 {
            let head;
            (head, bytes) = bytes.split_at(piece.len());
            // SAFETY: the piece lies within its storage, and `head` is as long.
            unsafe { piece.pointer().copy_from(head.as_ptr(), head.len()) };
        }
    }
}
