//! The calls that copy, in one to three dimensions.

use std::ffi::c_void;

use super::call::{Call, Via, enter};
use super::header::*;
use super::pointer::In;
use crate::code::{Code, Result};
use crate::handle::Handle;
use crate::params::CUDA_MEMCPY3D;

/// One end of a copy, by the type that the function gives it.
#[derive(Clone, Copy)]
pub(super) enum End {
    Host(u64),
    Device(u64),
    Either(u64),
    /// With an offset in bytes.
    Array(Handle, u64),
}

impl End {
    /// Its memory type, host address, device address, array and offset.
    fn fields(self) -> (u32, u64, u64, u64, u64) {
        match self {
            Self::Host(address) => (CU_MEMORYTYPE_HOST, address, 0, 0, 0),
            Self::Device(address) => (CU_MEMORYTYPE_DEVICE, 0, address, 0, 0),
            Self::Either(address) => (CU_MEMORYTYPE_UNIFIED, 0, address, 0, 0),
            Self::Array(array, offset) => (CU_MEMORYTYPE_ARRAY, 0, 0, array.0, offset),
        }
    }
}

fn linear(to: End, from: End, bytes: u64) -> CUDA_MEMCPY3D {
    let mut it = CUDA_MEMCPY3D { WidthInBytes: bytes, Height: 1, Depth: 1, ..Default::default() };
    (it.srcMemoryType, it.srcHost, it.srcDevice, it.srcArray, it.srcXInBytes) = from.fields();
    (it.dstMemoryType, it.dstHost, it.dstDevice, it.dstArray, it.dstXInBytes) = to.fields();
    it
}

impl From<CUDA_MEMCPY2D> for CUDA_MEMCPY3D {
    fn from(flat: CUDA_MEMCPY2D) -> Self {
        Self {
            srcXInBytes: flat.srcXInBytes,
            srcY: flat.srcY,
            srcMemoryType: flat.srcMemoryType,
            srcHost: flat.srcHost,
            srcDevice: flat.srcDevice,
            srcArray: flat.srcArray,
            srcPitch: flat.srcPitch,
            dstXInBytes: flat.dstXInBytes,
            dstY: flat.dstY,
            dstMemoryType: flat.dstMemoryType,
            dstHost: flat.dstHost,
            dstDevice: flat.dstDevice,
            dstArray: flat.dstArray,
            dstPitch: flat.dstPitch,
            WidthInBytes: flat.WidthInBytes,
            Height: flat.Height,
            Depth: 1,
            ..Self::default()
        }
    }
}

/// `stream` is `None` for the functions without `Async` in their names.
fn copy_box(
    name: &'static str,
    stream: Option<Handle>,
    describe: impl FnOnce(&mut Call<'_>) -> Result<CUDA_MEMCPY3D>,
) -> Code {
    enter(name, Via::Handle(stream.unwrap_or(Handle::NULL)), |call| {
        let copy = describe(call)?;
        call.copy(&copy, stream)
    })
}

pub(super) fn copy(
    name: &'static str,
    to: End,
    from: End,
    bytes: u64,
    stream: Option<Handle>,
) -> Code {
    copy_box(name, stream, |_| Ok(linear(to, from, bytes)))
}

pub extern "C" fn cuMemcpy(to: u64, from: u64, bytes: u64) -> Code {
    copy("cuMemcpy", End::Either(to), End::Either(from), bytes, None)
}

pub extern "C" fn cuMemcpyAsync(to: u64, from: u64, bytes: u64, stream: Handle) -> Code {
    copy("cuMemcpyAsync", End::Either(to), End::Either(from), bytes, Some(stream))
}

pub extern "C" fn cuMemcpyHtoD_v2(to: u64, from: u64, bytes: u64) -> Code {
    copy("cuMemcpyHtoD", End::Device(to), End::Host(from), bytes, None)
}

pub extern "C" fn cuMemcpyHtoDAsync_v2(to: u64, from: u64, bytes: u64, stream: Handle) -> Code {
    copy("cuMemcpyHtoDAsync", End::Device(to), End::Host(from), bytes, Some(stream))
}

pub extern "C" fn cuMemcpyDtoH_v2(to: u64, from: u64, bytes: u64) -> Code {
    copy("cuMemcpyDtoH", End::Host(to), End::Device(from), bytes, None)
}

pub extern "C" fn cuMemcpyDtoHAsync_v2(to: u64, from: u64, bytes: u64, stream: Handle) -> Code {
    copy("cuMemcpyDtoHAsync", End::Host(to), End::Device(from), bytes, Some(stream))
}

pub extern "C" fn cuMemcpyDtoD_v2(to: u64, from: u64, bytes: u64) -> Code {
    copy("cuMemcpyDtoD", End::Device(to), End::Device(from), bytes, None)
}

pub extern "C" fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: u64, stream: Handle) -> Code {
    copy("cuMemcpyDtoDAsync", End::Device(to), End::Device(from), bytes, Some(stream))
}

impl Call<'_> {
    fn check_peers(&mut self, ends: [(u64, Handle); 2]) -> Result {
        for (address, context) in ends {
            let device = self.bound(context)?.device;
            if self.memory.live_at(address).is_some_and(|it| !it.is_host() && it.device != device) {
                let what = format_args!("{address:#x} is not on the device of context {context}");
                return Err(self.violation(Code::INVALID_VALUE, what));
            }
        }
        Ok(())
    }
}

fn peer_copy(
    name: &'static str,
    ends: [(u64, Handle); 2],
    bytes: u64,
    stream: Option<Handle>,
) -> Code {
    let [to, from] = ends.map(|(address, _)| End::Device(address));
    copy_box(name, stream, |call| call.check_peers(ends).map(|()| linear(to, from, bytes)))
}

pub extern "C" fn cuMemcpyPeer(
    to: u64,
    to_context: Handle,
    from: u64,
    from_context: Handle,
    bytes: u64,
) -> Code {
    peer_copy("cuMemcpyPeer", [(to, to_context), (from, from_context)], bytes, None)
}

pub extern "C" fn cuMemcpyPeerAsync(
    to: u64,
    to_context: Handle,
    from: u64,
    from_context: Handle,
    bytes: u64,
    stream: Handle,
) -> Code {
    peer_copy("cuMemcpyPeerAsync", [(to, to_context), (from, from_context)], bytes, Some(stream))
}

pub extern "C" fn cuMemcpy2D_v2(copy: In<CUDA_MEMCPY2D>) -> Code {
    copy_box("cuMemcpy2D", None, |_| Ok(copy.get()?.into()))
}

pub extern "C" fn cuMemcpy2DUnaligned_v2(copy: In<CUDA_MEMCPY2D>) -> Code {
    copy_box("cuMemcpy2DUnaligned", None, |_| Ok(copy.get()?.into()))
}

pub extern "C" fn cuMemcpy2DAsync_v2(copy: In<CUDA_MEMCPY2D>, stream: Handle) -> Code {
    copy_box("cuMemcpy2DAsync", Some(stream), |_| Ok(copy.get()?.into()))
}

pub extern "C" fn cuMemcpy3D_v2(copy: In<CUDA_MEMCPY3D>) -> Code {
    copy_box("cuMemcpy3D", None, |_| copy.get())
}

pub extern "C" fn cuMemcpy3DAsync_v2(copy: In<CUDA_MEMCPY3D>, stream: Handle) -> Code {
    copy_box("cuMemcpy3DAsync", Some(stream), |_| copy.get())
}

/// A `CUDA_MEMCPY3D_PEER` is a `CUDA_MEMCPY3D` with the two contexts in its reserved fields.
fn peer_box(name: &'static str, copy: In<c_void>, stream: Option<Handle>) -> Code {
    copy_box(name, stream, |call| {
        let it = copy.cast::<CUDA_MEMCPY3D>().get()?;
        let ends = [(it.srcDevice, Handle(it.reserved0)), (it.dstDevice, Handle(it.reserved1))];
        call.check_peers(ends).map(|()| CUDA_MEMCPY3D { reserved0: 0, reserved1: 0, ..it })
    })
}

pub extern "C" fn cuMemcpy3DPeer(copy: In<c_void>) -> Code {
    peer_box("cuMemcpy3DPeer", copy, None)
}

pub extern "C" fn cuMemcpy3DPeerAsync(copy: In<c_void>, stream: Handle) -> Code {
    peer_box("cuMemcpy3DPeerAsync", copy, Some(stream))
}
