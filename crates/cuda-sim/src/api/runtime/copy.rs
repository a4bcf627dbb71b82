//! Copies.

use super::call::{driver, primary};
use super::errors::{INVALID_MEMCPY_DIRECTION, INVALID_PITCH_VALUE};
use super::registration::variable;
use crate::api::header::*;
use crate::api::pointer::In;
use crate::code::{Result, valid};
use crate::params::CUDA_MEMCPY3D;

const HOST: u32 = CU_MEMORYTYPE_HOST;
const DEVICE: u32 = CU_MEMORYTYPE_DEVICE;
const EITHER: u32 = CU_MEMORYTYPE_UNIFIED;
/// The types of the source and the target for each `cudaMemcpyKind`.
const KINDS: [(u32, u32); 5] =
    [(HOST, HOST), (HOST, DEVICE), (DEVICE, HOST), (DEVICE, DEVICE), (EITHER, EITHER)];

/// `cudaPitchedPtr`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct PitchedPointer {
    pub address: u64,
    pub pitch: u64,
    pub width: u64,
    pub rows: u64,
}

/// `cudaExtent`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Extent {
    pub width: u64,
    pub height: u64,
    pub depth: u64,
}

/// `cudaMemcpy3DParms`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Copy3D {
    from: End,
    to: End,
    extent: Extent,
    kind: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct End {
    /// Always null, since this runtime makes no arrays.
    array: u64,
    position: [u64; 3],
    pointer: PitchedPointer,
}

impl Copy3D {
    pub fn flat(to: u64, from: u64, bytes: u64, kind: u32) -> Self {
        Self::rows([to, bytes], [from, bytes], bytes, 1, kind)
    }

    /// Each end is an address and a pitch.
    fn rows(to: [u64; 2], from: [u64; 2], width: u64, height: u64, kind: u32) -> Self {
        let end = |[address, pitch]: [u64; 2]| End {
            array: 0,
            position: [0; 3],
            pointer: PitchedPointer { address, pitch, width, rows: height },
        };
        Self { from: end(from), to: end(to), extent: Extent { width, height, depth: 1 }, kind }
    }

    pub fn for_driver(self) -> Result<CUDA_MEMCPY3D> {
        let Self { from, to, extent, kind } = self;
        let (srcMemoryType, dstMemoryType) =
            *KINDS.get(kind as usize).ok_or(INVALID_MEMCPY_DIRECTION)?;
        valid(from.array == 0 && to.array == 0)?;
        if extent.height > 1 && extent.width > from.pointer.pitch.min(to.pointer.pitch) {
            return Err(INVALID_PITCH_VALUE);
        }
        let ([srcXInBytes, srcY, srcZ], [dstXInBytes, dstY, dstZ]) = (from.position, to.position);
        Ok(CUDA_MEMCPY3D {
            srcXInBytes,
            srcY,
            srcZ,
            srcMemoryType,
            srcHost: from.pointer.address,
            srcDevice: from.pointer.address,
            srcPitch: from.pointer.pitch,
            srcHeight: from.pointer.rows,
            dstXInBytes,
            dstY,
            dstZ,
            dstMemoryType,
            dstHost: to.pointer.address,
            dstDevice: to.pointer.address,
            dstPitch: to.pointer.pitch,
            dstHeight: to.pointer.rows,
            WidthInBytes: extent.width,
            Height: extent.height,
            Depth: extent.depth,
            ..Default::default()
        })
    }

    pub fn from_driver(copy: &CUDA_MEMCPY3D) -> Self {
        let (width, types) = (copy.WidthInBytes, (copy.srcMemoryType, copy.dstMemoryType));
        let end = |position, address, pitch, rows| End {
            array: 0,
            position,
            pointer: PitchedPointer { address, pitch, width, rows },
        };
        let from = if types.0 == HOST { copy.srcHost } else { copy.srcDevice };
        let to = if types.1 == HOST { copy.dstHost } else { copy.dstDevice };
        Self {
            from: end(
                [copy.srcXInBytes, copy.srcY, copy.srcZ],
                from,
                copy.srcPitch,
                copy.srcHeight,
            ),
            to: end([copy.dstXInBytes, copy.dstY, copy.dstZ], to, copy.dstPitch, copy.dstHeight),
            extent: Extent { width, height: copy.Height, depth: copy.Depth },
            kind: KINDS.iter().position(|&kind| kind == types).unwrap_or(KINDS.len() - 1) as u32,
        }
    }

    fn run(self, stream: Option<u64>) -> Result {
        let copy = self.for_driver()?;
        match stream {
            Some(stream) => cu!(cuMemcpy3DAsync_v2(&raw const copy, stream)),
            None => cu!(cuMemcpy3D_v2(&raw const copy)),
        }
    }
}

/// The address of `bytes` at `offset` in a variable, which is a copy's source or else its target.
pub fn within(symbol: u64, offset: u64, bytes: u64, kind: u32, is_source: bool) -> Result<u64> {
    let (start, len) = variable(symbol)?;
    let side = KINDS.get(kind as usize).map(|&(from, to)| if is_source { from } else { to });
    side.filter(|&side| side != HOST).ok_or(INVALID_MEMCPY_DIRECTION)?;
    valid(offset.checked_add(bytes).is_some_and(|end| end <= len))?;
    Ok(start + offset)
}

/// The driver's function for each direction also checks that the pointers agree with it.
fn copy(to: u64, from: u64, bytes: u64, kind: u32, stream: Option<u64>) -> Result {
    let names = match *KINDS.get(kind as usize).ok_or(INVALID_MEMCPY_DIRECTION)? {
        (HOST, DEVICE) => ["cuMemcpyHtoD_v2", "cuMemcpyHtoDAsync_v2"],
        (DEVICE, HOST) => ["cuMemcpyDtoH_v2", "cuMemcpyDtoHAsync_v2"],
        (DEVICE, DEVICE) => ["cuMemcpyDtoD_v2", "cuMemcpyDtoDAsync_v2"],
        _ => ["cuMemcpy", "cuMemcpyAsync"],
    };
    driver(names[usize::from(stream.is_some())], &[to, from, bytes, stream.unwrap_or(0)])
}

functions! {
    Context fn cudaMemcpy(to: u64, from: u64, bytes: u64, kind: u32) {
        copy(to, from, bytes, kind, None)
    }
    Context fn cudaMemcpyAsync(to: u64, from: u64, bytes: u64, kind: u32, stream: u64) {
        copy(to, from, bytes, kind, Some(stream))
    }
    Context fn cudaMemcpyToSymbol(symbol: u64, from: u64, bytes: u64, offset: u64, kind: u32) {
        copy(within(symbol, offset, bytes, kind, false)?, from, bytes, kind, None)
    }
    Context fn cudaMemcpyToSymbolAsync(symbol: u64, from: u64, bytes: u64, offset: u64, kind: u32, stream: u64) {
        copy(within(symbol, offset, bytes, kind, false)?, from, bytes, kind, Some(stream))
    }
    Context fn cudaMemcpyFromSymbol(to: u64, symbol: u64, bytes: u64, offset: u64, kind: u32) {
        copy(to, within(symbol, offset, bytes, kind, true)?, bytes, kind, None)
    }
    Context fn cudaMemcpyFromSymbolAsync(to: u64, symbol: u64, bytes: u64, offset: u64, kind: u32, stream: u64) {
        copy(to, within(symbol, offset, bytes, kind, true)?, bytes, kind, Some(stream))
    }
    Context fn cudaMemcpyPeer(to: u64, to_device: i32, from: u64, from_device: i32, bytes: u64) {
        cu!(cuMemcpyPeer(to, primary(to_device)?, from, primary(from_device)?, bytes))
    }
    Context fn cudaMemcpyPeerAsync(to: u64, to_device: i32, from: u64, from_device: i32, bytes: u64, stream: u64) {
        cu!(cuMemcpyPeerAsync(to, primary(to_device)?, from, primary(from_device)?, bytes, stream))
    }
    Context fn cudaMemcpy2D(to: u64, to_pitch: u64, from: u64, from_pitch: u64, width: u64, height: u64, kind: u32) {
        Copy3D::rows([to, to_pitch], [from, from_pitch], width, height, kind).run(None)
    }
    Context fn cudaMemcpy2DAsync(to: u64, to_pitch: u64, from: u64, from_pitch: u64, width: u64, height: u64, kind: u32, stream: u64) {
        Copy3D::rows([to, to_pitch], [from, from_pitch], width, height, kind).run(Some(stream))
    }
    Context fn cudaMemcpy3D(copy: In<Copy3D>) {
        copy.get()?.run(None)
    }
    Context fn cudaMemcpy3DAsync(copy: In<Copy3D>, stream: u64) {
        copy.get()?.run(Some(stream))
    }
}
