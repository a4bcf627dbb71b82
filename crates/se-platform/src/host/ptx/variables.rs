//! A module's `__device__` and `__constant__` variables.

use ptx_vm::Variable;

use super::memory::Region;
use crate::host::pages;
use crate::{DeviceAddress, Result};

/// Left between two variables, so that overrunning one is a fault.
const GAP: usize = 64;

pub(super) struct Variables {
    start: DeviceAddress,
    bytes: usize,
    /// One for each variable, in the module's order.
    pub(super) regions: Vec<Region>,
    pub(super) addresses: Vec<u64>,
}

impl Variables {
    pub(super) fn allocate(variables: &[Variable]) -> Result<Self> {
        let mut bytes = 0usize;
        let place = |variable: &Variable| {
            let offset = bytes.next_multiple_of(variable.align().max(GAP));
            bytes = offset + variable.size() + GAP;
            offset
        };
        let offsets: Vec<_> = variables.iter().map(place).collect();
        // A page is as aligned as a variable can ask for.
        let start = match bytes {
            0 => DeviceAddress::NULL,
            _ => DeviceAddress::from_ptr(pages::allocate_zeroed(bytes)?.as_ptr()),
        };
        let region = |(variable, offset): (&Variable, usize)| Region {
            start: start.offset(offset),
            bytes: variable.size(),
            is_writable: !variable.is_constant(),
        };
        let regions: Vec<_> = variables.iter().zip(offsets).map(region).collect();
        let addresses: Vec<_> = regions.iter().map(|region| region.start.get()).collect();
        for (variable, region) in variables.iter().zip(&regions) {
            let contents = variable.initial_bytes(&addresses);
            // SAFETY: the region is part of the new allocation, and has the variable's size.
            unsafe { std::slice::from_raw_parts_mut(region.start.as_ptr(), region.bytes) }
                .copy_from_slice(&contents);
        }
        Ok(Self { start, bytes, regions, addresses })
    }
}

impl Drop for Variables {
    fn drop(&mut self) {
        // SAFETY: the allocation is ours, and every queued launch shares in owning it.
        unsafe { pages::unmap(self.start.as_ptr(), self.bytes) }
    }
}
