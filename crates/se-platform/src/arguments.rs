//! The arguments of one launch.

use smallvec::SmallVec;

use crate::DeviceAddress;

/// What a kernel does with a memory argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Access {
    /// Only reads it.
    Read,
    /// May read it and may write it.
    ReadWrite,
    /// Writes all of it before reading any. A [`HostKernel`](crate::HostKernel) receives it zeroed.
    Overwrite,
}

/// A struct passed to a kernel by value. Numbers need no wrapper.
///
/// Make the struct `#[repr(C)]` and derive `Pod` and `Zeroable`. To do so without depending on
/// `bytemuck`, name its re-export, as in `#[bytemuck(crate = "se_memory::bytemuck")]`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Value<T>(pub T);

const WORD: usize = size_of::<u64>();

/// One argument. It stays small because host streams queue these by value.
#[derive(Clone, Copy, Debug)]
pub struct Argument {
    /// An address, a value that fits, or else the index of the value's first spilled word.
    pub(crate) word: u64,
    /// The size of the value, or of the memory addressed.
    pub(crate) bytes: usize,
    /// `None` for a value.
    pub(crate) access: Option<Access>,
    /// Whether [`RawGraph::set_length`](crate::RawGraph::set_length) applies to it.
    pub(crate) is_growing: bool,
}

impl Argument {
    /// What the kernel receives.
    #[inline]
    pub(crate) fn parameter<'a>(&'a self, spilled: &'a [u64]) -> &'a [u8] {
        match (self.access, self.bytes) {
            (Some(_), _) => bytemuck::bytes_of(&self.word),
            (None, ..=WORD) => &bytemuck::bytes_of(&self.word)[..self.bytes],
            (None, _) => &bytemuck::cast_slice(&spilled[self.word as usize..])[..self.bytes],
        }
    }

    pub(crate) fn parameter_size(&self) -> usize {
        if self.access.is_some() { WORD } else { self.bytes }
    }
}

/// Gives the growing arguments at `start` a new length, and says whether there were any.
pub(crate) fn set_length(arguments: &mut [Argument], start: DeviceAddress, bytes: usize) -> bool {
    let mut found = false;
    for argument in arguments.iter_mut().filter(|it| it.is_growing && it.word == start.get()) {
        (argument.bytes, found) = (bytes, true);
    }
    found
}

/// An argument list built at run time. Up to 16 arguments and 128 bytes of structs need no heap.
#[derive(Clone, Debug, Default)]
pub struct RawArguments {
    pub(crate) items: SmallVec<[Argument; 16]>,
    pub(crate) spilled: SmallVec<[u64; 16]>,
    /// Memory that the kernel is not passed.
    pub(crate) indirect: SmallVec<[Argument; 16]>,
}

impl RawArguments {
    /// An empty list.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends a number or a struct, given as its bytes.
    #[inline]
    pub fn push_value(&mut self, value: &[u8]) {
        let word_of = |bytes: &[u8]| {
            let mut word = [0; WORD];
            word[..bytes.len()].copy_from_slice(bytes);
            u64::from_ne_bytes(word)
        };
        let word = if value.len() <= WORD {
            word_of(value)
        } else {
            let first = self.spilled.len();
            self.spilled.extend(value.chunks(WORD).map(word_of));
            first as u64
        };
        self.items.push(Argument { word, bytes: value.len(), access: None, is_growing: false });
    }

    /// Appends memory: a pointer to a GPU kernel, a slice to a host kernel.
    #[inline]
    pub fn push_memory(&mut self, address: DeviceAddress, bytes: usize, access: Access) {
        self.items.push(Argument {
            word: address.get(),
            bytes,
            access: Some(access),
            is_growing: false,
        });
    }

    /// Lets the memory that was appended last [change its length](crate::RawGraph::set_length) in a graph.
    pub fn mark_last_growing(&mut self) {
        if let Some(last) = self.items.last_mut() {
            last.is_growing = last.access.is_some();
        }
    }

    /// Declares the memory of another list as reached through pointers. None of it is passed, and
    /// its values are ignored.
    pub fn extend_indirect(&mut self, other: &Self) {
        self.indirect.extend(other.items.iter().copied().filter(|it| it.access.is_some()));
        self.indirect.extend_from_slice(&other.indirect);
    }

    /// The bytes of argument `index`, if it is a value.
    #[inline]
    pub fn value(&self, index: usize) -> Option<&[u8]> {
        let argument = self.items.get(index).filter(|argument| argument.access.is_none())?;
        Some(argument.parameter(&self.spilled))
    }

    /// The address and size of argument `index`, if it is memory.
    #[inline]
    pub fn memory(&self, index: usize) -> Option<(DeviceAddress, usize)> {
        let argument = self.items.get(index).filter(|argument| argument.access.is_some())?;
        Some((DeviceAddress::new(argument.word), argument.bytes))
    }

    /// Appends every argument of another list.
    pub fn extend_from(&mut self, other: &Self) {
        self.indirect.extend_from_slice(&other.indirect);
        for argument in &other.items {
            match argument.access {
                Some(_) => self.items.push(*argument),
                None => self.push_value(argument.parameter(&other.spilled)),
            }
        }
    }
}
