//! The memory that one launch may touch.

use ptx_vm::GlobalMemory;

use crate::DeviceAddress;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Region {
    pub(super) start: DeviceAddress,
    pub(super) bytes: usize,
    pub(super) is_writable: bool,
}

impl Region {
    pub(super) fn end(&self) -> DeviceAddress {
        self.start.offset(self.bytes)
    }
}

/// Sorted by address. None is empty, and none overlaps another.
#[derive(Clone)]
pub(super) struct Regions(Vec<Region>);

impl Regions {
    /// Where regions overlap, the bytes are writable if they are in any of them.
    pub(super) fn new(regions: impl Iterator<Item = Region>) -> Self {
        let edges = regions.filter(|region| region.bytes > 0).flat_map(|region| {
            let writers = i32::from(region.is_writable);
            [(region.start, 1, writers), (region.end(), -1, -writers)]
        });
        let mut edges: Vec<_> = edges.collect();
        edges.sort_unstable();

        let (mut disjoint, mut users, mut writers) = (Vec::<Region>::new(), 0, 0);
        for &[(start, more_users, more_writers), (end, ..)] in edges.array_windows() {
            (users, writers) = (users + more_users, writers + more_writers);
            let (bytes, is_writable) = ((end.get() - start.get()) as usize, writers > 0);
            match disjoint.last_mut() {
                _ if users <= 0 || bytes == 0 => {}
                Some(last) if last.end() == start && last.is_writable == is_writable => {
                    last.bytes += bytes;
                }
                _ => disjoint.push(Region { start, bytes, is_writable }),
            }
        }
        Self(disjoint)
    }

    /// # Safety
    /// While the result lives, the regions are allocated and may be used as each says.
    pub(super) unsafe fn lend(&self) -> impl GlobalMemory {
        Lent(&self.0)
    }
}

struct Lent<'a>(&'a [Region]);

// SAFETY: the caller of `lend` vouches for the regions, and a write gets only a writable one.
unsafe impl GlobalMemory for Lent<'_> {
    fn region(&mut self, address: u64, _: usize, writes: bool) -> Option<ptx_vm::Region> {
        let next = self.0.get(self.0.partition_point(|it| it.end().get() <= address));
        let &Region { start, bytes, .. } = next.filter(|region| region.is_writable || !writes)?;
        Some(ptx_vm::Region::new(start.get(), start.as_ptr(), bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn region((start, end, is_writable): (u64, u64, bool)) -> Region {
        Region { start: DeviceAddress::new(start), bytes: (end - start) as usize, is_writable }
    }

    #[test]
    fn overlapping_regions_become_disjoint() {
        let given =
            [(50, 60, true), (10, 30, false), (15, 20, true), (25, 40, false), (5, 5, true)];
        let disjoint = [(10, 15, false), (15, 20, true), (20, 40, false), (50, 60, true)];
        assert_eq!(Regions::new(given.into_iter().map(region)).0, disjoint.map(region));
    }
}
