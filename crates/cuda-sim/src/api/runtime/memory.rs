//! Allocating, filling and asking about memory.

use super::copy::{Extent, PitchedPointer};
use super::registration::variable;
use crate::api::header::*;
use crate::api::pointer::Out;
use crate::code::{Code, Result};

/// `cudaPointerAttributes`, without the reserved fields that only CUDA 13 has.
#[derive(Clone, Copy)]
#[repr(C)]
struct PointerAttributes {
    memory_type: u32,
    device: i32,
    device_pointer: u64,
    host_pointer: u64,
}

/// The runtime, unlike the driver, gives a null pointer for no bytes.
fn unless_empty(address: Out<u64>, bytes: u64, allocate: impl FnOnce() -> Result) -> Result {
    if bytes == 0 { address.put(0) } else { allocate() }
}

fn each_slice(to: PitchedPointer, extent: Extent, fill: impl Fn(u64) -> Result) -> Result {
    let slice = to.pitch.checked_mul(to.rows).ok_or(Code::INVALID_VALUE)?;
    (0..extent.depth).try_for_each(|index| fill(to.address.wrapping_add(index.wrapping_mul(slice))))
}

functions! {
    Context fn cudaMalloc(address: Out<u64>, bytes: u64) {
        unless_empty(address, bytes, || cu!(cuMemAlloc_v2(address, bytes)))
    }
    Context fn cudaMallocManaged(address: Out<u64>, bytes: u64, flags: u32) {
        unless_empty(address, bytes, || cu!(cuMemAllocManaged(address, bytes, flags)))
    }
    Context fn cudaMallocHost(address: Out<u64>, bytes: u64) {
        cudaHostAlloc(address, bytes, 0)
    }
    Context fn cudaHostAlloc(address: Out<u64>, bytes: u64, flags: u32) {
        unless_empty(address, bytes, || cu!(cuMemHostAlloc(address, bytes, flags)))
    }
    Context fn cudaMallocPitch(address: Out<u64>, pitch: Out<u64>, width: u64, height: u64) {
        pitch.put(0)?;
        unless_empty(address, width.min(height), || cu!(cuMemAllocPitch_v2(address, pitch, width, height, 4)))
    }
    Context fn cudaMalloc3D(made: Out<PitchedPointer>, extent: Extent) {
        let rows = extent.height.checked_mul(extent.depth).ok_or(Code::OUT_OF_MEMORY)?;
        made.put(PitchedPointer { address: 0, pitch: 0, width: extent.width, rows: extent.height })?;
        cudaMallocPitch(made.cast(), made.cast().add(1), extent.width, rows)
    }

    Context fn cudaMemset3D(to: PitchedPointer, value: i32, extent: Extent) {
        each_slice(to, extent, |slice| cu!(cuMemsetD2D8_v2(slice, to.pitch, value & 0xff, extent.width, extent.height)))
    }
    Context fn cudaMemset3DAsync(to: PitchedPointer, value: i32, extent: Extent, stream: u64) {
        let Extent { width, height, .. } = extent;
        each_slice(to, extent, |slice| cu!(cuMemsetD2D8Async(slice, to.pitch, value & 0xff, width, height, stream)))
    }
    Context fn cudaMemset2D(to: u64, pitch: u64, value: i32, width: u64, height: u64) {
        cu!(cuMemsetD2D8_v2(to, pitch, value & 0xff, width, height))
    }
    Context fn cudaMemset2DAsync(to: u64, pitch: u64, value: i32, width: u64, height: u64, stream: u64) {
        cu!(cuMemsetD2D8Async(to, pitch, value & 0xff, width, height, stream))
    }
    Context fn cudaMemset(to: u64, value: i32, bytes: u64) {
        cu!(cuMemsetD8_v2(to, value & 0xff, bytes))
    }
    Context fn cudaMemsetAsync(to: u64, value: i32, bytes: u64, stream: u64) {
        cu!(cuMemsetD8Async(to, value & 0xff, bytes, stream))
    }

    Context fn cudaGetSymbolAddress(address: Out<u64>, symbol: u64) {
        address.put(variable(symbol)?.0)
    }
    Context fn cudaGetSymbolSize(bytes: Out<u64>, symbol: u64) {
        bytes.put(variable(symbol)?.1)
    }
    Context fn cudaPointerGetAttributes(attributes: Out<PointerAttributes>, pointer: u64) {
        const UNREGISTERED: u32 = 0;
        const MANAGED: u32 = 3;
        const NO_DEVICE: i32 = -2;
        let ask = |attribute| get!(u32, cuPointerGetAttribute(attribute, pointer));
        let (memory_type, device) = match ask(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) {
            Err(Code::INVALID_VALUE) => (UNREGISTERED, NO_DEVICE),
            device if ask(CU_POINTER_ATTRIBUTE_IS_MANAGED)? != 0 => (MANAGED, device? as i32),
            device => (ask(CU_POINTER_ATTRIBUTE_MEMORY_TYPE)?, device? as i32),
        };
        let device_pointer = if memory_type == UNREGISTERED { 0 } else { pointer };
        let host_pointer = if memory_type == CU_MEMORYTYPE_DEVICE { 0 } else { pointer };
        attributes.put(PointerAttributes { memory_type, device, device_pointer, host_pointer })
    }
}
