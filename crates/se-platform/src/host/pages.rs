//! The operating system's virtual memory calls.

use std::io;
use std::ptr::{NonNull, null_mut};

use crate::{Code, Error, Result};

/// Matches the usual CUDA granularity, so that allocators behave alike on both platforms.
pub(super) const PAGE_SIZE: usize = 2 << 20;

const ANONYMOUS: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;

pub(super) fn machine_memory() -> usize {
    if cfg!(miri) {
        return 1 << 30;
    }
    // SAFETY: `sysconf` only reads settings.
    let (pages, size) =
        unsafe { (libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)) };
    match (usize::try_from(pages), usize::try_from(size)) {
        (Ok(pages), Ok(size)) => pages.saturating_mul(size),
        _ => isize::MAX as usize,
    }
}

fn refusal() -> Error {
    Error::new(
        Code::ResourceExhausted,
        format!("the system refused: {}", io::Error::last_os_error()),
    )
}

/// # Safety
/// With `MAP_FIXED`, the range is the caller's and idle.
unsafe fn map(at: *mut u8, bytes: usize, protection: i32, flags: i32) -> Result<NonNull<u8>> {
    // SAFETY: without `MAP_FIXED` this touches no existing mapping; with it, the caller's contract.
    let start = unsafe { libc::mmap(at.cast(), bytes, protection, ANONYMOUS | flags, -1, 0) };
    let start = NonNull::new(start).filter(|_| start != libc::MAP_FAILED).ok_or_else(refusal)?;
    // Large copies run up to a third faster on huge pages. It is only advice, so it may fail.
    #[cfg(all(target_os = "linux", not(miri)))]
    if bytes >= PAGE_SIZE {
        // SAFETY: the range was just mapped, and the advice changes none of its contents.
        unsafe { libc::madvise(start.as_ptr(), bytes, libc::MADV_HUGEPAGE) };
    }
    Ok(start.cast())
}

pub(super) fn allocate_zeroed(bytes: usize) -> Result<NonNull<u8>> {
    // SAFETY: not a fixed mapping.
    unsafe { map(null_mut(), bytes, READ_WRITE, 0) }
}

/// Inaccessible addresses, aligned to [`PAGE_SIZE`].
pub(super) fn reserve(bytes: usize) -> Result<NonNull<u8>> {
    // SAFETY: not a fixed mapping, and what is cut off either end is the spare page just mapped.
    unsafe {
        let start = map(null_mut(), bytes + PAGE_SIZE, libc::PROT_NONE, libc::MAP_NORESERVE)?;
        let lead = start.addr().get().next_multiple_of(PAGE_SIZE) - start.addr().get();
        unmap(start.as_ptr(), lead);
        unmap(start.add(lead + bytes).as_ptr(), PAGE_SIZE - lead);
        Ok(start.add(lead))
    }
}

/// # Safety
/// The range is reserved by the caller.
pub(super) unsafe fn commit(start: *mut u8, bytes: usize) -> Result<()> {
    // SAFETY: the caller's contract.
    if unsafe { libc::mprotect(start.cast(), bytes, READ_WRITE) } == 0 {
        Ok(())
    } else {
        Err(refusal())
    }
}

/// # Safety
/// The range is reserved by the caller, and idle.
pub(super) unsafe fn decommit(start: *mut u8, bytes: usize) -> Result<()> {
    // SAFETY: the caller's contract.
    unsafe { map(start, bytes, libc::PROT_NONE, libc::MAP_FIXED | libc::MAP_NORESERVE) }.map(drop)
}

/// # Safety
/// The range is the caller's, and is never used again.
pub(super) unsafe fn unmap(start: *mut u8, bytes: usize) {
    if bytes > 0 {
        // SAFETY: the caller's contract.
        unsafe { libc::munmap(start.cast(), bytes) };
    }
}
