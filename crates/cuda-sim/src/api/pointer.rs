//! Pointer arguments of the C API. Only its callers make these, and they vouch for all but null.

use std::ffi::{CStr, c_char};
use std::ptr;

use crate::code::{Code, Result, valid};

/// Where a call puts a result.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T: Copy> Out<T> {
    pub const NULL: Self = Self(ptr::null_mut());

    /// # Safety
    ///
    /// A caller of the C API must have given this address, and still vouch for it.
    pub unsafe fn at(address: u64) -> Self {
        Self(ptr::with_exposed_provenance_mut(address as usize))
    }

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// Refuses null, for a call that must know before it makes a resource.
    pub fn check(self) -> Result {
        valid(!self.is_null())
    }

    pub fn put(self, value: T) -> Result {
        self.put_all(&[value])
    }

    pub fn put_if_wanted(self, value: T) {
        let _ = self.put(value);
    }

    pub fn put_all(self, values: &[T]) -> Result {
        self.check()?;
        // SAFETY: the caller of the C API gave room for these values.
        unsafe { self.0.cast::<u8>().copy_from(values.as_ptr().cast(), size_of_val(values)) };
        Ok(())
    }

    pub fn cast<U>(self) -> Out<U> {
        Out(self.0.cast())
    }

    pub fn add(self, index: usize) -> Self {
        Self(self.0.wrapping_add(index))
    }

    /// For an argument that is both read and written.
    pub fn input(self) -> In<T> {
        In(self.0)
    }
}

impl Out<u8> {
    /// Writes as much of `text` as fits in `capacity` bytes with its NUL, and returns its length.
    pub fn put_text(self, text: &str, capacity: usize) -> Result<usize> {
        let len = text.len().min(capacity.checked_sub(1).ok_or(Code::INVALID_VALUE)?);
        self.put_all(&[&text.as_bytes()[..len], &[0]].concat())?;
        Ok(len)
    }
}

/// Data that a call reads.
#[repr(transparent)]
pub struct In<T>(*const T);

// Not derived, so that a pointer to `c_void` is `Copy` too.
impl<T> Clone for In<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for In<T> {}

impl<T> In<T> {
    pub const NULL: Self = Self(ptr::null());

    pub fn cast<U>(self) -> In<U> {
        In(self.0.cast())
    }

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }
}

impl<T: Copy> In<T> {
    pub fn address(self) -> u64 {
        self.0.expose_provenance() as u64
    }

    pub fn get(self) -> Result<T> {
        self.at(0)
    }

    pub fn at(self, index: usize) -> Result<T> {
        valid(!self.is_null())?;
        // SAFETY: the caller of the C API gave an array that is this long.
        Ok(unsafe { self.0.add(index).read_unaligned() })
    }

    pub fn list(self, len: usize) -> Result<Vec<T>> {
        (0..len).map(|index| self.at(index)).collect()
    }
}

impl In<u8> {
    pub fn bytes(&self, len: usize) -> Result<&[u8]> {
        valid(!self.is_null() && isize::try_from(len).is_ok())?;
        // SAFETY: the caller of the C API gave this many bytes, for the length of the call.
        Ok(unsafe { std::slice::from_raw_parts(self.0, len) })
    }

    pub fn text(&self) -> Result<&[u8]> {
        valid(!self.is_null())?;
        // SAFETY: the caller of the C API gave a C string, for the length of the call.
        Ok(unsafe { CStr::from_ptr(self.0.cast::<c_char>()) }.to_bytes())
    }

    pub fn name(&self) -> Result<&str> {
        str::from_utf8(self.text()?).map_err(|_| Code::INVALID_VALUE)
    }
}
