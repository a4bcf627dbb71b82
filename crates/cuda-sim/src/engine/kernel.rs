use std::fmt;
use std::ops::Range;

use bytemuck::Pod;

use super::view::View;
use super::work::Launch;
use crate::Error;
use crate::checker::Access;

/// One launch, as a [stand-in](crate::Lease::stand_in) sees it.
///
/// The checker treats its reads and writes as the kernel's own.
pub struct Kernel<'a> {
    pub(crate) launch: &'a Launch,
    pub(crate) view: &'a mut View,
}

impl Kernel<'_> {
    /// The number of blocks along x, y and z.
    pub fn grid(&self) -> [u32; 3] {
        self.launch.grid
    }

    /// The number of threads in a block along x, y and z.
    pub fn block(&self) -> [u32; 3] {
        self.launch.block
    }

    /// The bytes of dynamic shared memory in a block.
    pub fn shared_bytes(&self) -> u32 {
        self.launch.shared_bytes
    }

    /// The argument at `index`. A device pointer is a `u64`.
    ///
    /// # Errors
    ///
    /// [`Error::Argument`] if there is none, or its size is not that of `T`.
    pub fn arg<T: Pod>(&self, index: usize) -> Result<T, Error> {
        self.launch
            .argument(index)
            .and_then(|bytes| bytemuck::try_pod_read_unaligned(bytes).ok())
            .ok_or(Error::Argument { index, size: size_of::<T>() })
    }

    /// Reads `count` elements from device or pinned memory.
    ///
    /// # Errors
    ///
    /// [`Error::Access`] if they are not all accessible, which is also a finding.
    pub fn read<T: Pod>(&mut self, address: u64, count: usize) -> Result<Vec<T>, Error> {
        let bytes = (count as u64).saturating_mul(size_of::<T>() as u64);
        let span = self.view.touch(address, bytes, Access::Read)?;
        Ok(bytemuck::pod_collect_to_vec(&span.to_vec()))
    }

    /// Writes elements to device or pinned memory.
    ///
    /// # Errors
    ///
    /// [`Error::Access`] if they are not all accessible, which is also a finding.
    pub fn write<T: Pod>(&mut self, address: u64, values: &[T]) -> Result<(), Error> {
        let bytes: &[u8] = bytemuck::cast_slice(values);
        self.view.touch(address, bytes.len() as u64, Access::Write)?.write(bytes);
        Ok(())
    }

    pub(crate) fn declare(
        &mut self,
        reads: &[Range<u64>],
        writes: &[Range<u64>],
    ) -> Result<(), Error> {
        for (ranges, access) in [(reads, Access::Read), (writes, Access::Write)] {
            for range in ranges {
                self.view.touch(range.start, range.end.saturating_sub(range.start), access)?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Kernel<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kernel")
            .field("grid", &self.grid())
            .field("block", &self.block())
            .finish_non_exhaustive()
    }
}
