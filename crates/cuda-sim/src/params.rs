//! The structs of `cuda.h` in which every copy and fill is described, and which graph nodes keep.

#![allow(non_snake_case)]

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct CUDA_MEMCPY3D {
    pub srcXInBytes: u64,
    pub srcY: u64,
    pub srcZ: u64,
    pub srcLOD: u64,
    pub srcMemoryType: u32,
    pub srcHost: u64,
    pub srcDevice: u64,
    pub srcArray: u64,
    pub reserved0: u64,
    pub srcPitch: u64,
    pub srcHeight: u64,
    pub dstXInBytes: u64,
    pub dstY: u64,
    pub dstZ: u64,
    pub dstLOD: u64,
    pub dstMemoryType: u32,
    pub dstHost: u64,
    pub dstDevice: u64,
    pub dstArray: u64,
    pub reserved1: u64,
    pub dstPitch: u64,
    pub dstHeight: u64,
    pub WidthInBytes: u64,
    pub Height: u64,
    pub Depth: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct CUDA_MEMSET_NODE_PARAMS {
    pub dst: u64,
    pub pitch: u64,
    pub value: u32,
    pub elementSize: u32,
    pub width: u64,
    pub height: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct CUDA_ARRAY3D_DESCRIPTOR {
    pub Width: u64,
    pub Height: u64,
    pub Depth: u64,
    pub Format: u32,
    pub NumChannels: u32,
    pub Flags: u32,
}
