//! Global memory for tests.

use std::ops::Range;

use crate::{Access, GlobalMemory, IllegalAddress, Module};

/// A ready-made [`GlobalMemory`] for tests: allocations with exact bounds, and captured `printf`s.
#[derive(Clone, Debug, Default)]
pub struct FlatMemory {
    allocations: Vec<Vec<u8>>,
    printed: String,
}

impl FlatMemory {
    /// Allocations lie this many address bits apart, so that no overrun reaches a neighbour.
    const SPACING_BITS: u32 = 36;

    /// Memory with nothing allocated.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an allocation that holds `contents`, and returns its address.
    pub fn allocate(&mut self, contents: impl Into<Vec<u8>>) -> u64 {
        self.allocations.push(contents.into());
        (self.allocations.len() as u64) << Self::SPACING_BITS
    }

    /// Allocates and initializes a module's variables, and returns the addresses for
    /// [`Launch::variable_addresses`](crate::Launch::variable_addresses).
    pub fn load(&mut self, module: &Module) -> Vec<u64> {
        let first = self.allocations.len();
        let variables = module.variables();
        let addresses: Vec<u64> = variables.iter().map(|_| self.allocate([])).collect();
        for (allocation, variable) in self.allocations[first..].iter_mut().zip(variables) {
            *allocation = variable.initial_bytes(&addresses);
        }
        addresses
    }

    /// The bytes from `address` to the end of its allocation, or `None` if it lies in none.
    pub fn bytes(&self, address: u64) -> Option<&[u8]> {
        let (index, range) = Self::locate(address, 0)?;
        self.allocations.get(index)?.get(range.start..)
    }

    /// Everything that kernels have printed.
    pub fn printed(&self) -> &str {
        &self.printed
    }

    fn locate(address: u64, len: usize) -> Option<(usize, Range<usize>)> {
        let index = usize::try_from(address >> Self::SPACING_BITS).ok()?.checked_sub(1)?;
        let start = usize::try_from(address % (1 << Self::SPACING_BITS)).ok()?;
        Some((index, start..start.checked_add(len)?))
    }

    fn range(&mut self, address: u64, len: usize) -> Result<&mut [u8], IllegalAddress> {
        Self::locate(address, len)
            .and_then(|(index, range)| self.allocations.get_mut(index)?.get_mut(range))
            .ok_or(IllegalAddress)
    }
}

impl GlobalMemory for FlatMemory {
    fn read(&mut self, address: u64, bytes: &mut [u8], _: Access) -> Result<(), IllegalAddress> {
        bytes.copy_from_slice(self.range(address, bytes.len())?);
        Ok(())
    }

    fn write(&mut self, address: u64, bytes: &[u8], _: Access) -> Result<(), IllegalAddress> {
        self.range(address, bytes.len())?.copy_from_slice(bytes);
        Ok(())
    }

    fn print(&mut self, text: &str) {
        self.printed.push_str(text);
    }
}
