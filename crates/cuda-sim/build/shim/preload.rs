//! Replaces `dlopen`, so that a program that asks for one of NVIDIA's libraries by its path gets the
//! simulator's. The real `dlopen` is reached by a jump, since it searches its caller's RUNPATH.

#![no_std]
#![no_main]

mod trampoline;

use core::ffi::{CStr, c_char, c_void};
use core::ptr;

unsafe extern "C" {
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn realpath(path: *const c_char, resolved: *mut c_char) -> *mut c_char;
    fn free(pointer: *mut c_char);
    fn strrchr(text: *const c_char, byte: i32) -> *const c_char;
}

/// The start of a file's name, and the library that stands in for it. The first match counts.
const REPLACEMENTS: &[(&str, &CStr)] = &include!(env!("REPLACEMENTS"));

/// The library that stands in for the file at `path`, which is a C string.
unsafe fn replacement(path: *const c_char) -> Option<&'static CStr> {
    // SAFETY: what follows a slash in a C string is one too.
    let name = unsafe {
        let slash = strrchr(path, b'/'.into());
        CStr::from_ptr(if slash.is_null() { path } else { slash.add(1) }).to_bytes()
    };
    REPLACEMENTS.iter().find_map(|&(start, library)| {
        let version = name.strip_prefix(start.as_bytes())?;
        // Every release of the driver will do, but `libcudart.so.11.0` is not `libcudart.so`.
        let takes_any_version = start == "libcuda.so" || !start.ends_with(".so");
        (version.is_empty() || version.starts_with(b".") && takes_any_version).then_some(library)
    })
}

unsafe extern "C" fn target(_: usize, path: &mut *const c_char) -> *mut c_void {
    const RTLD_NEXT: *mut c_void = ptr::without_provenance_mut(usize::MAX);
    // SAFETY: the caller of `dlopen` gave a C string or null, and `realpath` allocates its result.
    unsafe {
        if !path.is_null()
            && let Some(mut library) = replacement(*path)
        {
            // A link without a version leads to the release that the program means.
            let real = realpath(*path, ptr::null_mut());
            if !real.is_null() {
                library = replacement(real).unwrap_or(library);
                free(real);
            }
            *path = library.as_ptr();
        }
        dlsym(RTLD_NEXT, c"dlopen".as_ptr())
    }
}
