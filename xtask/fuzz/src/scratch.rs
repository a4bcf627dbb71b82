//! A file in memory, for readers that take a path.

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

static FILE: LazyLock<File> = LazyLock::new(|| {
    // SAFETY: the name is a C string.
    let descriptor = unsafe { libc::memfd_create(c"input".as_ptr(), 0) };
    assert!(descriptor >= 0, "{}", std::io::Error::last_os_error());
    // SAFETY: the descriptor is new, so nothing else owns it.
    unsafe { File::from_raw_fd(descriptor) }
});

/// The path of a file that holds `contents` until the next call.
pub fn holding(contents: &[u8]) -> String {
    FILE.set_len(contents.len() as u64).unwrap();
    FILE.write_all_at(contents, 0).unwrap();
    format!("/proc/self/fd/{}", FILE.as_raw_fd())
}
