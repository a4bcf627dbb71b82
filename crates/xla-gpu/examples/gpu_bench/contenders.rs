//! The same operations through this runtime, cudarc and the bare driver.

use std::ffi::CString;
use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::{
    CudaContext, CudaFunction, CudaSlice, CudaStream, DevicePtr, LaunchConfig, PinnedHostSlice,
    PushKernelArg, result, sys,
};
use se_memory::{Device, DeviceBuffer, Kernel, LaunchDims, PinnedBuffer, Stream};

const PTX: &str = ".version 7.0\n.target sm_75\n.address_size 64\n\
    .visible .entry nothing(.param .u64 x, .param .u64 y, .param .u64 z) { ret; }";
const ALLOCATION_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
pub enum Operation {
    Launch,
    AllocateAndFree,
    PinnedUpload,
    PinnedDownload,
    PageableUpload,
    PageableDownload,
}

pub trait Contender {
    fn queue(&mut self, operation: Operation) -> Result<()>;

    fn wait(&self) -> Result<()>;
}

pub struct Ours {
    stream: Stream,
    kernel: Kernel,
    inputs: [DeviceBuffer<u8>; 2],
    data: DeviceBuffer<u8>,
    pinned: PinnedBuffer<u8>,
    pageable: Vec<u8>,
}

impl Ours {
    pub fn new(device: &Device, bytes: usize) -> Result<Self> {
        let (stream, pageable) = (device.create_stream()?, vec![1; bytes]);
        Ok(Self {
            kernel: device.executor().load_ptx(PTX)?.kernel("nothing")?,
            inputs: [stream.zeros(1)?, stream.zeros(1)?],
            data: stream.zeros(bytes)?,
            pinned: device.pinned_from_slice(&pageable)?,
            pageable,
            stream,
        })
    }
}

impl Contender for Ours {
    fn queue(&mut self, operation: Operation) -> Result<()> {
        let Self { stream, kernel, inputs: [x, y], data, pinned, pageable } = self;
        Ok(match operation {
            // SAFETY: the kernel touches nothing.
            Operation::Launch => unsafe {
                stream.launch(kernel, LaunchDims::single(), (&*x, &*y, data))
            },
            Operation::AllocateAndFree => stream.allocate::<u8>(ALLOCATION_BYTES).map(drop),
            Operation::PinnedUpload => stream.copy(&*pinned, data),
            Operation::PinnedDownload => stream.copy(&*data, pinned),
            Operation::PageableUpload => stream.write(pageable, data),
            Operation::PageableDownload => stream.read(&*data, pageable),
        }?)
    }

    fn wait(&self) -> Result<()> {
        Ok(self.stream.block_host_until_done()?)
    }
}

pub struct Cudarc {
    stream: Arc<CudaStream>,
    kernel: CudaFunction,
    inputs: [CudaSlice<u8>; 2],
    data: CudaSlice<u8>,
    pinned: PinnedHostSlice<u8>,
    pageable: Vec<u8>,
}

impl Cudarc {
    pub fn new(ordinal: usize, bytes: usize) -> Result<Self> {
        let context = CudaContext::new(ordinal)?;
        let stream = context.new_stream()?;
        // SAFETY: the memory is filled before it is read. With no flags it is cached, as ours is.
        let mut pinned = unsafe { context.alloc_pinned_with_flags(bytes, 0) }?;
        pinned.as_mut_slice()?.fill(1);
        Ok(Self {
            kernel: context.load_module(PTX.into())?.load_function("nothing")?,
            inputs: [stream.alloc_zeros(1)?, stream.alloc_zeros(1)?],
            data: stream.alloc_zeros(bytes)?,
            pinned,
            pageable: vec![1; bytes],
            stream,
        })
    }
}

impl Contender for Cudarc {
    fn queue(&mut self, operation: Operation) -> Result<()> {
        let Self { stream, kernel, inputs: [x, y], data, pinned, pageable } = self;
        let one = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };
        Ok(match operation {
            // SAFETY: the kernel touches nothing.
            Operation::Launch => unsafe {
                stream.launch_builder(kernel).arg(&*x).arg(&*y).arg(data).launch(one).map(drop)
            },
            // SAFETY: nothing reads the memory.
            Operation::AllocateAndFree => unsafe { stream.alloc::<u8>(ALLOCATION_BYTES).map(drop) },
            Operation::PinnedUpload => stream.memcpy_htod(&*pinned, data),
            Operation::PinnedDownload => stream.memcpy_dtoh(&*data, pinned),
            Operation::PageableUpload => stream.memcpy_htod(&*pageable, data),
            Operation::PageableDownload => stream.memcpy_dtoh(&*data, pageable),
        }?)
    }

    fn wait(&self) -> Result<()> {
        Ok(self.stream.synchronize()?)
    }
}

/// One driver call for each step, with no check and no tracking.
pub struct Raw {
    /// Only owns the stream and the memory.
    owner: Cudarc,
    module: sys::CUmodule,
    kernel: sys::CUfunction,
    data: sys::CUdeviceptr,
    pinned: *mut [u8],
}

impl Raw {
    pub fn new(ordinal: usize, bytes: usize) -> Result<Self> {
        let mut owner = Cudarc::new(ordinal, bytes)?;
        let data = owner.data.device_ptr(&owner.stream).0;
        // SAFETY: the text is PTX with a NUL after it, and the owner has made its context current.
        let module = unsafe { result::module::load_data(CString::new(PTX)?.as_ptr().cast()) }?;
        // SAFETY: the module is loaded.
        let kernel = unsafe { result::module::get_function(module, c"nothing".into()) }?;
        Ok(Self { pinned: owner.pinned.as_mut_slice()?, owner, module, kernel, data })
    }
}

impl Contender for Raw {
    fn queue(&mut self, operation: Operation) -> Result<()> {
        let (stream, pageable) = (self.owner.stream.cu_stream(), &mut self.owner.pageable);
        let Self { kernel, mut data, pinned, .. } = *self;
        // SAFETY: all work is on the one stream, and the owner keeps the memory until it is over.
        Ok(unsafe {
            match operation {
                Operation::Launch => {
                    let arguments = &mut [(&raw mut data).cast(); 3];
                    result::launch_kernel(kernel, (1, 1, 1), (1, 1, 1), 0, stream, arguments)
                }
                Operation::AllocateAndFree => result::malloc_async(stream, ALLOCATION_BYTES)
                    .and_then(|memory| result::free_async(memory, stream)),
                Operation::PinnedUpload => result::memcpy_htod_async(data, &*pinned, stream),
                Operation::PinnedDownload => result::memcpy_dtoh_async(&mut *pinned, data, stream),
                Operation::PageableUpload => result::memcpy_htod_async(data, pageable, stream),
                Operation::PageableDownload => result::memcpy_dtoh_async(pageable, data, stream),
            }
        }?)
    }

    fn wait(&self) -> Result<()> {
        self.owner.wait()
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        let _ = self.wait();
        // SAFETY: the module is ours, and its launches are over.
        let _ = unsafe { result::module::unload(self.module) };
    }
}
