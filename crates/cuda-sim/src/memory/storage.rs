//! The host memory behind simulated memory.

use std::alloc::{self, Layout};
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::ptr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;
use rangemap::RangeSet;

use crate::code::{Code, Result};
use crate::memory_file::memory_file;

/// What fresh memory holds: a NaN in every float format, and no valid pointer.
const POISON: u8 = 0xff;
/// Anything larger maps the poison file privately, so that only written pages cost memory.
const LARGEST_ON_HEAP: usize = 256 << 10;
const POISON_FILE_BYTES: usize = 16 << 20;

static POISON_FILE: LazyLock<Option<File>> =
    LazyLock::new(|| memory_file(c"cuda-sim poison", &vec![POISON; POISON_FILE_BYTES]).ok());

pub fn page_size() -> u64 {
    // SAFETY: `sysconf` has no preconditions.
    static BYTES: LazyLock<u64> =
        LazyLock::new(|| unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64);
    *BYTES
}

pub struct Storage {
    base: *mut u8,
    pub len: u64,
    /// Where its bytes lie in the checker's space, in which nothing is ever reused or aliased.
    pub key: u64,
    /// The offsets that were written. `None` for host memory, whose writes a driver cannot see.
    written: Option<Mutex<RangeSet<u64>>>,
    source: Source,
    kept: AtomicBool,
}

enum Source {
    Heap(Layout),
    Mapping,
    Program,
}

// SAFETY: the bytes are reached only through raw pointers. Device memory is touched by one thread,
// and sharing host memory with the device is the responsibility of the C API's caller.
unsafe impl Send for Storage {}
// SAFETY: as above.
unsafe impl Sync for Storage {}

impl Storage {
    pub fn device(len: u64) -> Result<Self> {
        let mut storage = Self::host(len)?;
        storage.written = Some(Mutex::default());
        Ok(storage)
    }

    /// Memory that shares no page with any other.
    pub fn host(len: u64) -> Result<Self> {
        let bytes = (len as usize).max(1);
        if bytes > LARGEST_ON_HEAP {
            return Self::mapped(bytes).ok_or(Code::OUT_OF_MEMORY);
        }
        let storage = Self::on_heap(len, page_size() as usize)?;
        // SAFETY: the allocation has `len` bytes.
        unsafe { storage.base.write_bytes(POISON, len as usize) };
        Ok(storage)
    }

    /// Memory that a copy is about to fill, so it is not poisoned.
    pub fn staging(len: u64) -> Result<Self> {
        Self::on_heap(len, 1)
    }

    /// # Safety
    ///
    /// The bytes must stay valid for as long as operations use them.
    pub unsafe fn of_program(address: u64, len: u64) -> Self {
        Self::new(ptr::with_exposed_provenance_mut(address as usize), len, Source::Program)
    }

    fn new(base: *mut u8, len: u64, source: Source) -> Self {
        static NEXT_KEY: AtomicU64 = AtomicU64::new(0);
        let key = NEXT_KEY.fetch_add(len + 1, Ordering::Relaxed);
        Self { base, len, key, written: None, source, kept: AtomicBool::new(false) }
    }

    fn on_heap(len: u64, align: usize) -> Result<Self> {
        let layout = Layout::from_size_align((len as usize).max(1), align);
        let layout = layout.map_err(|_| Code::OUT_OF_MEMORY)?.pad_to_align();
        // SAFETY: the size is not zero.
        let base = unsafe { alloc::alloc_zeroed(layout) };
        if base.is_null() {
            return Err(Code::OUT_OF_MEMORY);
        }
        Ok(Self::new(base, len, Source::Heap(layout)))
    }

    fn mapped(bytes: usize) -> Option<Self> {
        let file = POISON_FILE.as_ref()?.as_raw_fd();
        let private = libc::MAP_PRIVATE | libc::MAP_NORESERVE;
        let anonymous = private | libc::MAP_ANONYMOUS;
        // SAFETY: a new mapping at an address of the kernel's choice.
        let base = unsafe { libc::mmap(ptr::null_mut(), bytes, libc::PROT_NONE, anonymous, -1, 0) };
        if base == libc::MAP_FAILED {
            return None;
        }
        let storage = Self::new(base.cast(), bytes as u64, Source::Mapping);
        let (access, fixed) = (libc::PROT_READ | libc::PROT_WRITE, private | libc::MAP_FIXED);
        let covered = (0..bytes).step_by(POISON_FILE_BYTES).all(|offset| {
            let len = POISON_FILE_BYTES.min(bytes - offset);
            // SAFETY: this replaces part of the mapping made above.
            unsafe {
                libc::mmap(base.byte_add(offset), len, access, fixed, file, 0) != libc::MAP_FAILED
            }
        });
        covered.then_some(storage)
    }

    pub fn pointer(&self, offset: u64) -> *mut u8 {
        self.base.wrapping_add(offset as usize)
    }

    pub fn keep_for_ever(&self) {
        self.kept.store(true, Ordering::Relaxed);
    }

    /// Gives the pages of freed memory back to the system while its addresses stay valid.
    pub fn discard(&self) {
        if matches!(self.source, Source::Mapping) && !self.kept.load(Ordering::Relaxed) {
            // SAFETY: the range is our own mapping, which reads as poison again afterwards.
            unsafe { libc::madvise(self.base.cast(), self.len as usize, libc::MADV_DONTNEED) };
        }
    }

    /// The parts of `offsets` that nothing wrote.
    pub fn unwritten(&self, offsets: &Range<u64>) -> Vec<Range<u64>> {
        self.written.as_ref().map_or_else(Vec::new, |set| set.lock().gaps(offsets).collect())
    }

    pub fn set_written(&self, offsets: Range<u64>, written: bool) {
        match &self.written {
            Some(set) if written => set.lock().insert(offsets),
            Some(set) => set.lock().remove(offsets),
            None => {}
        }
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        match self.source {
            _ if *self.kept.get_mut() => {}
            // SAFETY: `base` came from `alloc_zeroed` with this layout.
            Source::Heap(layout) => unsafe { alloc::dealloc(self.base, layout) },
            // SAFETY: the range is our own mapping.
            Source::Mapping => unsafe {
                libc::munmap(self.base.cast(), self.len as usize);
            },
            Source::Program => {}
        }
    }
}
