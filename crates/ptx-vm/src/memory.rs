//! The memory that a kernel shares with the program that runs it.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

/// Global and constant memory, supplied by the program that runs a kernel.
///
/// A launch asks for the [`Region`] around an address once, and then checks each access against its
/// bounds. [`Kernel::check`](crate::Kernel::check) also reports which bytes were touched.
///
/// Addresses from `0xffff_0000_0000_0000` up stand for shared, local and parameter memory and for
/// functions: do not place anything there.
///
/// # Safety
///
/// For as long as a launch borrows the memory, each region that it was given must stay valid for
/// reads, and for writes if `writes` was set, from any thread. No Rust reference may be used to
/// reach bytes that the kernel writes, or to change those that it reads.
pub unsafe trait GlobalMemory: Send {
    /// The region around the `len` bytes at `address`, all of which the kernel may read, or write if
    /// `writes` is set. `None`, or one that lacks some of those bytes, ends the launch with a fault.
    fn region(&mut self, address: u64, len: usize, writes: bool) -> Option<Region>;

    /// Receives the text of one thread's `printf`. The default prints it to standard output.
    fn print(&mut self, text: &str) {
        print!("{text}");
    }

    /// Serves a kernel's `malloc` with an address that is a multiple of 16, or with zero if the heap
    /// is full. The default, `None`, means that there is no heap, and ends the launch with a fault.
    fn malloc(&mut self, _bytes: u64) -> Option<u64> {
        None
    }

    /// Serves a kernel's `free`, and says whether `malloc` had given this address. A region that the
    /// launch already has must still stay valid.
    fn free(&mut self, _address: u64) -> bool {
        false
    }
}

/// A range of device addresses, and the host memory that holds its bytes.
#[derive(Clone, Copy, Debug)]
pub struct Region {
    pub(crate) start: u64,
    len: usize,
    bytes: *mut u8,
}

impl Region {
    /// The `len` bytes from device address `start`, which lie at `bytes`. An atomic access is
    /// refused unless `bytes` is aligned as `start` is, up to 8 bytes.
    pub fn new(start: u64, bytes: *mut u8, len: usize) -> Self {
        Self { start, len, bytes }
    }
}

/// Bytes that an instruction may touch, by address. Every access to memory goes through one.
///
/// Blocks on other threads may use the same region, so a slice covers only what its thread of the
/// kernel accesses. Two slices then conflict only if the kernel has a data race. No address or length
/// is ever taken from a slice, so such a race can spoil only the values that are copied.
pub(crate) struct Span<'a> {
    region: Region,
    writable: bool,
    owner: PhantomData<&'a mut [u8]>,
}

impl<'a> Span<'a> {
    pub fn of(start: u64, bytes: &'a mut [u8]) -> Self {
        let region = Region::new(start, bytes.as_mut_ptr(), bytes.len());
        Self { region, writable: true, owner: PhantomData }
    }

    pub fn read_only(start: u64, bytes: &'a [u8]) -> Self {
        let region = Region::new(start, bytes.as_ptr().cast_mut(), bytes.len());
        Self { region, writable: false, owner: PhantomData }
    }

    /// # Safety
    ///
    /// `region` must be the answer, to a request with this `writes`, of a memory borrowed for `'a`.
    pub unsafe fn global(region: Region, writes: bool) -> Self {
        Self { region, writable: writes, owner: PhantomData }
    }

    /// A copy that a loop can keep in registers.
    #[inline(always)]
    pub fn reborrow(&self) -> Span<'_> {
        Span { writable: false, ..*self }
    }

    #[inline(always)]
    pub fn reborrow_mut(&mut self) -> Span<'_> {
        Span { ..*self }
    }

    #[inline(always)]
    fn pointer(&self, address: u64, len: usize) -> Option<*mut u8> {
        let Region { start, len: room, bytes } = self.region;
        let offset = address.wrapping_sub(start);
        (offset <= room.checked_sub(len)? as u64).then(|| bytes.wrapping_add(offset as usize))
    }

    #[inline(always)]
    pub fn holds(&self, address: u64, len: usize) -> bool {
        self.pointer(address, len).is_some()
    }

    /// Starts to bring bytes into the cache, if they are any of its own. Otherwise it does no harm.
    #[inline(always)]
    pub fn prefetch(&self, address: u64, len: usize) {
        let start =
            self.region.bytes.wrapping_add(address.wrapping_sub(self.region.start) as usize);
        (0..len.div_ceil(64)).for_each(|line| crate::simd::prefetch(start.wrapping_add(64 * line)));
    }

    #[inline(always)]
    pub fn get(&self, address: u64, len: usize) -> Option<&[u8]> {
        // SAFETY: the bytes lie in the region, which may be read.
        self.pointer(address, len).map(|bytes| unsafe { std::slice::from_raw_parts(bytes, len) })
    }

    #[inline(always)]
    pub fn get_mut(&mut self, address: u64, len: usize) -> Option<&mut [u8]> {
        let bytes = self.pointer(address, len).filter(|_| self.writable)?;
        // SAFETY: the bytes lie in the region, which may be written.
        Some(unsafe { std::slice::from_raw_parts_mut(bytes, len) })
    }

    /// Reads a number of 1, 2, 4 or 8 bytes and replaces it with what `change` gives, if anything,
    /// in one step. Returns the old number.
    pub fn update(
        &mut self,
        address: u64,
        len: usize,
        change: impl Fn(u64) -> Option<u64>,
    ) -> Option<u64> {
        let bytes = self.pointer(address, len).filter(|bytes| bytes.addr() % len == 0)?;
        let change = |old| change(old).filter(|_| self.writable);
        macro_rules! update {
            ($atomic:ty) => {{
                // SAFETY: the bytes are aligned and lie in the region, and are written only if it
                // may be.
                let cell = unsafe { <$atomic>::from_ptr(bytes.cast()) };
                let new = |old| change(u64::from(old)).map(|new| new as _);
                let (Ok(old) | Err(old)) = cell.fetch_update(SeqCst, SeqCst, new);
                Some(old.into())
            }};
        }
        match len {
            1 => update!(AtomicU8),
            2 => update!(AtomicU16),
            4 => update!(AtomicU32),
            8 => update!(AtomicU64),
            _ => None,
        }
    }
}
