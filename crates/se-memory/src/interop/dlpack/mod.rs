//! Handing buffers to and from NumPy, PyTorch, JAX and others as DLPack tensors, without a copy.
//!
//! ```
//! use se_memory::interop::dlpack::Tensor;
//! use se_memory::{Device, Platform};
//!
//! let stream = Device::new(Platform::host().executor(0)?).create_stream()?;
//! let buffer = stream.upload(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
//! // A `DLManagedTensorVersioned*`, for a capsule named `dltensor_versioned`.
//! let raw = Tensor::from_device_buffer(buffer, &[2, 3], &stream)?.into_raw();
//!
//! // SAFETY: the pointer is used once, and nobody else touches the memory.
//! let tensor = unsafe { Tensor::from_raw(raw) }?;
//! assert_eq!(tensor.dims(), [2, 3]);
//! // SAFETY: the export has ordered the upload before this stream.
//! let buffer = unsafe { tensor.into_device_buffer::<f32>(&stream) }?;
//! assert_eq!(stream.download(&buffer)?[5], 6.0);
//! # Ok::<(), se_memory::Error>(())
//! ```
//!
//! Tensors are dense and row-major. Memory on a GPU is exported as `kDLCUDA`, and all other as `kDLCPU`:
//! pinned memory too, since many consumers refuse `kDLCUDAHost`. Tensors cross this module's boundary as the C structures, so
//! it works with any binding of DLPack.

mod export;
mod import;

use std::ffi::c_void;
use std::fmt;

use bytemuck::Pod;
use dlpark::ffi::{
    DLDataType, DLDataTypeCode, DLDevice, DLDeviceType, DLManagedTensor, DLManagedTensorVersioned,
    DLTensor,
};
use dlpark::{DlpackFlags, Managed, ManagedTensorBase, TensorRef};
use se_base::unwind::quietly;
use se_platform::{Code, Error, PlatformKind, Result};

use crate::{Device, Rejected, Space};

/// An element type that DLPack has a code for. Its width is that of the Rust type.
///
/// Implement it on a type of your own for booleans (6), complex numbers (5) or 8-bit floats.
pub trait Element: Pod {
    /// Its `DLDataTypeCode`.
    const TYPE_CODE: u8;
}

macro_rules! elements {
    ($($code:ident: $($element:ty),*;)*) => {$($(
        impl Element for $element {
            const TYPE_CODE: u8 = DLDataTypeCode::$code.0;
        }
    )*)*};
}

elements! {
    INT: i8, i16, i32, i64;
    UINT: u8, u16, u32, u64;
    FLOAT: half::f16, f32, f64;
    BFLOAT: half::bf16;
}

/// Owns a DLPack tensor. Dropping it runs the tensor's deleter.
pub struct Tensor {
    managed: Managed<DLManagedTensorVersioned>,
    dims: Vec<usize>,
}

impl Tensor {
    /// Takes over a `DLManagedTensorVersioned*`.
    ///
    /// # Safety
    /// The pointer is null or the caller's to delete, and its deleter may run on any thread. The
    /// memory that it describes is initialised. From now until the deleter runs, nobody else starts to
    /// write it, nor to read it while a buffer made from it is written. Work on host memory is over.
    ///
    /// # Errors
    /// `InvalidArgument` for null, another major version than 1, or impossible dimensions. The deleter
    /// has then run.
    pub unsafe fn from_raw(tensor: *mut c_void) -> Result<Self> {
        // SAFETY: the caller's contract.
        Self::new(unsafe { Managed::from_raw(tensor.cast()) }.map_err(invalid)?)
    }

    /// Takes over a `DLManagedTensor*`, the form before DLPack 1.0, whose capsule is named `dltensor`.
    ///
    /// # Safety
    /// As [`Self::from_raw`].
    ///
    /// # Errors
    /// As [`Self::from_raw`].
    pub unsafe fn from_raw_legacy(tensor: *mut c_void) -> Result<Self> {
        // SAFETY: the caller's contract.
        let legacy: Managed<DLManagedTensor> =
            unsafe { Managed::from_raw(tensor.cast()) }.map_err(invalid)?;
        // SAFETY: the description stays valid with its owner.
        let versioned = unsafe { manage::<DLManagedTensorVersioned>(*legacy.tensor(), legacy) };
        // SAFETY: nobody else has the new structure. Later versions do not allow null strides.
        unsafe { (*versioned.as_ptr()).version.minor = 0 };
        Self::new(versioned)
    }

    /// Gives it away as a `DLManagedTensorVersioned*`, whose deleter must be called once.
    #[must_use = "the memory leaks unless the deleter is called"]
    pub fn into_raw(self) -> *mut c_void {
        self.managed.into_raw().cast()
    }

    /// Gives it away as a `DLManagedTensor*`, whose deleter must be called once.
    ///
    /// # Errors
    /// `FailedPrecondition` if it is read-only, which that form cannot say. It is handed back.
    pub fn into_raw_legacy(self) -> Result<*mut c_void, Rejected<Self>> {
        if self.is_read_only() {
            let message = "a legacy DLPack tensor cannot be read-only";
            return Err(Rejected::new(Error::new(Code::FailedPrecondition, message), self));
        }
        // SAFETY: the description stays valid with its owner.
        Ok(unsafe { manage::<DLManagedTensor>(*self.description(), self) }.into_raw().cast())
    }

    /// Its dimensions, outermost first.
    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    /// Whether its elements are of type `T`.
    pub fn holds<T: Element>(&self) -> bool {
        self.description().dtype == data_type::<T>()
    }

    fn new(managed: Managed<DLManagedTensorVersioned>) -> Result<Self> {
        // SAFETY: a managed tensor's description is valid for as long as it is.
        let checked = unsafe { TensorRef::from_raw(managed.tensor()) }.map_err(invalid)?;
        let dims = checked.shape().iter().map(|&dim| usize::try_from(dim).map_err(invalid));
        Ok(Self { dims: dims.collect::<Result<_>>()?, managed })
    }

    fn description(&self) -> &DLTensor {
        // SAFETY: it is only read, and lives as long as `self`.
        unsafe { self.managed.tensor() }
    }

    fn is_read_only(&self) -> bool {
        self.managed.flags().contains(DlpackFlags::READ_ONLY)
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let DLTensor { dtype, device, .. } = *self.description();
        write!(f, "Tensor({}{:?} on {})", type_name(dtype), self.dims, place_name(device))
    }
}

/// Wraps a description in a managed tensor whose deleter drops `owner`.
///
/// # Safety
/// What the description points to is valid until `owner` is dropped, even if that is moved.
unsafe fn manage<M: ManagedTensorBase>(tensor: DLTensor, owner: impl Send + 'static) -> Managed<M> {
    unsafe extern "C" fn delete<M: ManagedTensorBase>(managed: *mut M) {
        // SAFETY: both boxes were made below, and a deleter is called once.
        let owner =
            unsafe { Box::from_raw(Box::from_raw(managed).manager_ctx().cast::<Box<dyn Send>>()) };
        quietly(|| drop(owner));
    }
    let owner = Box::into_raw(Box::<Box<dyn Send>>::new(Box::new(owner)));
    let managed = Box::new(M::from_parts(tensor, owner.cast(), Some(delete::<M>)));
    // SAFETY: the structure is whole, and ours to give.
    unsafe { Managed::from_raw(Box::into_raw(managed)) }.expect("it is of the current version")
}

fn data_type<T: Element>() -> DLDataType {
    const { assert!(size_of::<T>() < 32, "a DLPack element has at most 255 bits") };
    DLDataType::scalar(DLDataTypeCode(T::TYPE_CODE), 8 * size_of::<T>() as u8)
}

/// What DLPack calls this memory of the device.
fn place<S: Space>(device: &Device) -> DLDevice {
    match (device.executor().platform().kind(), S::PINNED) {
        (PlatformKind::Host, _) | (_, true) => DLDevice::CPU,
        (_, false) => DLDevice::cuda(device.executor().ordinal() as i32),
    }
}

fn type_name(DLDataType { code, bits, lanes }: DLDataType) -> String {
    let lanes = if lanes == 1 { String::new() } else { format!("x{lanes}") };
    match ["int", "uint", "float", "handle", "bfloat", "complex", "bool"].get(usize::from(code.0)) {
        Some(kind) => format!("{kind}{bits}{lanes}"),
        None => format!("type {} of {bits}{lanes} bits", code.0),
    }
}

fn place_name(DLDevice { device_type, device_id }: DLDevice) -> String {
    match device_type {
        DLDeviceType::CPU => "the host".into(),
        DLDeviceType::CUDAHOST => "the host, pinned".into(),
        DLDeviceType::CUDA => format!("cuda:{device_id}"),
        DLDeviceType(other) => format!("device {device_id} of type {other}"),
    }
}

fn invalid(cause: impl fmt::Display) -> Error {
    Error::new(Code::InvalidArgument, format_args!("unusable DLPack tensor: {cause}"))
}
