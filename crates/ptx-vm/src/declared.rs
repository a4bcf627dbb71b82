//! What a module declares: kernels, their parameters, and variables.

use crate::ParseError;

/// What is known of a kernel besides its code.
#[derive(Debug, Default)]
pub(crate) struct Entry {
    pub name: String,
    pub params: Vec<Param>,
    /// An index into [`Program::functions`](crate::ir::Program::functions).
    pub function: usize,
    pub static_shared_bytes: usize,
    pub dynamic_shared_start: usize,
    /// The number and address of each shared variable that it can reach, by number.
    pub shared_offsets: Vec<(usize, usize)>,
    pub max_threads: Option<u32>,
    pub required_block: Option<[u32; 3]>,
    pub unsupported: Option<ParseError>,
}

impl Entry {
    #[inline]
    pub fn shared_address(&self, variable: usize) -> u64 {
        let position = self.shared_offsets.binary_search_by_key(&variable, |&(number, _)| number);
        position.map_or(0, |position| self.shared_offsets[position].1 as u64)
    }

    pub fn param_bytes(&self) -> usize {
        self.params.last().map_or(0, |last| last.offset + last.size)
    }
}

/// A parameter of a [`Kernel`](crate::Kernel).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Param {
    pub(crate) name: String,
    pub(crate) offset: usize,
    pub(crate) size: usize,
    pub(crate) align: usize,
}

impl Param {
    /// The name in the PTX.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Where the argument starts in [`Launch::params`](crate::Launch::params).
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The alignment in bytes, a power of two.
    pub fn align(&self) -> usize {
        self.align
    }
}

/// A `__device__` or `__constant__` variable of a [`Module`](crate::Module).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    pub(crate) name: String,
    pub(crate) constant: bool,
    pub(crate) size: usize,
    pub(crate) align: usize,
    /// The start of the contents. The rest is zero.
    pub(crate) prefix: Vec<u8>,
    pub(crate) relocations: Vec<Relocation>,
}

/// Bytes of an initializer that hold part or all of another variable's address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Relocation {
    pub at: usize,
    pub variable: usize,
    pub addend: u64,
    /// Which bytes of the address are stored.
    pub bytes: std::ops::Range<usize>,
}

impl Variable {
    /// The name in the PTX.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it is in constant memory, which only the host may write.
    pub fn is_constant(&self) -> bool {
        self.constant
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The alignment in bytes, a power of two.
    pub fn align(&self) -> usize {
        self.align
    }

    /// The [`size`](Self::size) bytes that it holds once the module is loaded.
    ///
    /// An initializer may point at other variables, so this takes the address of each of
    /// [`Module::variables`](crate::Module::variables), in order. A pointer to a variable missing from the list is null.
    pub fn initial_bytes(&self, variable_addresses: &[u64]) -> Vec<u8> {
        let mut contents = vec![0; self.size];
        contents[..self.prefix.len()].copy_from_slice(&self.prefix);
        for Relocation { at, variable, addend, bytes } in &self.relocations {
            let address =
                variable_addresses.get(*variable).map_or(0, |base| base.wrapping_add(*addend));
            contents[*at..][..bytes.len()].copy_from_slice(&address.to_le_bytes()[bytes.clone()]);
        }
        contents
    }
}
