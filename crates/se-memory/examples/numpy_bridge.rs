//! A C library that trades DLPack tensors with Python, on the host platform.
//!
//! `cargo xtask check-python` loads it with `scripts/check_dlpack.py`. A function that fails gives null.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_void};
use std::sync::LazyLock;

use se_memory::interop::dlpack::{Element, Tensor};
use se_memory::{Code, Device, Error, HostKernel, LaunchDims, Platform, Result, Stream, f16};

static STREAM: LazyLock<Result<Stream>> =
    LazyLock::new(|| Device::new(Platform::host().executor(0)?).create_stream());

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

fn stream() -> Result<&'static Stream> {
    STREAM.as_ref().map_err(Error::clone)
}

fn give(tensor: Result<Tensor>, legacy: bool) -> *mut c_void {
    let raw =
        |tensor: Tensor| Ok(if legacy { tensor.into_raw_legacy()? } else { tensor.into_raw() });
    tensor.and_then(raw).unwrap_or_else(|error| {
        LAST_ERROR.set(CString::new(error.to_string()).unwrap_or_default());
        std::ptr::null_mut()
    })
}

/// Why this thread's last call failed.
#[unsafe(no_mangle)]
pub extern "C" fn last_error() -> *const c_char {
    LAST_ERROR.with_borrow(|message| message.as_ptr())
}

/// How many buffers of device and pinned memory are alive.
#[unsafe(no_mangle)]
pub extern "C" fn live_buffers() -> usize {
    let count = |device: &Device| {
        let pools = [device.allocator(), device.pinned_allocator(), device.download_allocator()];
        pools.iter().map(|pool| pool.stats().live_allocations).sum()
    };
    stream().map_or(0, |stream| count(stream.device()))
}

/// A `float32` matrix that a kernel fills with 0, 1, 2 and so on.
#[unsafe(no_mangle)]
pub extern "C" fn count(rows: usize, columns: usize, pinned: bool, legacy: bool) -> *mut c_void {
    let make = || {
        let (stream, dims) = (stream()?, [rows, columns]);
        let kernel = HostKernel::new("count", |out: &mut [f32]| {
            out.iter_mut().enumerate().for_each(|(index, value)| *value = index as f32);
        });
        let mut buffer = stream.allocate::<f32>(rows.saturating_mul(columns))?;
        stream.launch_host(&kernel, LaunchDims::single(), buffer.as_output())?;
        Ok(match pinned {
            true => Tensor::from_pinned_buffer(stream.download_pinned(&buffer)?, &dims)?,
            false => Tensor::from_device_buffer(buffer, &dims, stream)?,
        })
    };
    give(make(), legacy)
}

/// Takes a tensor, reverses its elements in place, and gives it back.
///
/// # Safety
/// As [`Tensor::from_raw`], or [`Tensor::from_raw_legacy`] if `legacy`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn reverse(raw: *mut c_void, pinned: bool, legacy: bool) -> *mut c_void {
    // SAFETY: the caller's contract.
    let tensor =
        unsafe { if legacy { Tensor::from_raw_legacy(raw) } else { Tensor::from_raw(raw) } };
    let by_type = |tensor: Tensor| {
        macro_rules! try_each {
            ($($element:ty),*) => {$(
                if tensor.holds::<$element>() {
                    return reverse_as::<$element>(tensor, pinned);
                }
            )*};
        }
        try_each!(i8, i16, i32, i64, u8, u16, u32, u64, f16, f32, f64, Bool);
        Err(Error::new(Code::Unimplemented, format!("there is no kernel for {tensor:?}")))
    };
    give(tensor.and_then(by_type), legacy)
}

fn reverse_as<T: Element>(tensor: Tensor, pinned: bool) -> Result<Tensor> {
    let (stream, dims) = (stream()?, tensor.dims().to_vec());
    if pinned {
        let mut buffer = tensor.into_pinned_buffer::<T>(stream.device())?;
        buffer.as_mut_slice()?.reverse();
        return Ok(Tensor::from_pinned_buffer(buffer, &dims)?);
    }
    // SAFETY: NumPy leaves no work unfinished.
    let mut buffer = unsafe { tensor.into_device_buffer::<T>(stream) }?;
    let kernel = HostKernel::new("reverse", |values: &mut [T]| values.reverse());
    stream.launch_host(&kernel, LaunchDims::single(), &mut buffer)?;
    Ok(Tensor::from_device_buffer(buffer, &dims, stream)?)
}

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
struct Bool(u8);

impl Element for Bool {
    const TYPE_CODE: u8 = 6;
}
