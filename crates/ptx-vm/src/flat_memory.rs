//! Global memory for tests.

use std::collections::HashSet;
use std::mem::take;

use crate::{GlobalMemory, Module, Region};

/// A ready-made [`GlobalMemory`] for tests: allocations with exact bounds, a heap of 8 MiB for
/// `malloc`, and captured `printf`s.
#[derive(Clone, Debug, Default)]
pub struct FlatMemory {
    /// In words, which aligns them for atomics, each with its length in bytes.
    allocations: Vec<(Vec<u64>, usize)>,
    /// The addresses that `malloc` gave, until they are freed.
    heap: HashSet<u64>,
    heap_bytes: u64,
    printed: String,
}

impl FlatMemory {
    /// Allocations lie this many address bits apart, so that no overrun reaches a neighbour.
    const SPACING_BITS: u32 = 36;
    /// As on a GPU whose limit has not been changed.
    const HEAP_BYTES: u64 = 8 << 20;

    /// Memory with nothing allocated.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an allocation that holds `contents`, and returns its address.
    pub fn allocate(&mut self, contents: impl Into<Vec<u8>>) -> u64 {
        let contents = contents.into();
        let mut words = vec![0; contents.len().div_ceil(8)];
        bytemuck::cast_slice_mut(&mut words)[..contents.len()].copy_from_slice(&contents);
        self.allocations.push((words, contents.len()));
        (self.allocations.len() as u64) << Self::SPACING_BITS
    }

    /// Allocates and initializes a module's variables, and returns the addresses for
    /// [`Launch::variable_addresses`](crate::Launch::variable_addresses).
    pub fn load(&mut self, module: &Module) -> Vec<u64> {
        let variables = module.variables();
        let numbers = (self.allocations.len() as u64 + 1..).take(variables.len());
        let addresses: Vec<u64> = numbers.map(|number| number << Self::SPACING_BITS).collect();
        for variable in variables {
            self.allocate(variable.initial_bytes(&addresses));
        }
        addresses
    }

    /// The bytes from `address` to the end of its allocation, or `None` if it lies in none.
    pub fn bytes(&self, address: u64) -> Option<&[u8]> {
        let (index, offset) = Self::locate(address)?;
        let (words, len) = self.allocations.get(index)?;
        bytemuck::cast_slice(words).get(offset as usize..*len)
    }

    /// Everything that kernels have printed.
    pub fn printed(&self) -> &str {
        &self.printed
    }

    fn locate(address: u64) -> Option<(usize, u64)> {
        let index = usize::try_from(address >> Self::SPACING_BITS).ok()?.checked_sub(1)?;
        Some((index, address % (1 << Self::SPACING_BITS)))
    }
}

// SAFETY: a region is one allocation, which nothing can free or borrow while the memory is borrowed.
unsafe impl GlobalMemory for FlatMemory {
    fn region(&mut self, address: u64, _: usize, _: bool) -> Option<Region> {
        let (index, offset) = Self::locate(address)?;
        let (words, len) = self.allocations.get_mut(index)?;
        Some(Region::new(address - offset, words.as_mut_ptr().cast(), *len))
    }

    fn print(&mut self, text: &str) {
        self.printed.push_str(text);
    }

    fn malloc(&mut self, bytes: u64) -> Option<u64> {
        if bytes == 0 || bytes > Self::HEAP_BYTES - self.heap_bytes {
            return Some(0);
        }
        let address = self.allocate(vec![0xff; bytes as usize]);
        self.heap.insert(address);
        self.heap_bytes += bytes;
        Some(address)
    }

    fn free(&mut self, address: u64) -> bool {
        let found = Self::locate(address).filter(|_| self.heap.remove(&address));
        // The words stay, since the launch may still have their region.
        found
            .map(|(index, _)| self.heap_bytes -= take(&mut self.allocations[index].1) as u64)
            .is_some()
    }
}
