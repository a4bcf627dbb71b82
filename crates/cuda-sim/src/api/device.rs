//! What a device says about itself. One that nobody has leased describes the default options.

use super::array::{MAX_ARRAY_LAYERS, MAX_ARRAY_SIDE};
use super::call::{Via, enter_if_leased, global, ordinal};
use super::header::*;
use super::pointer::Out;
use crate::code::{Code, Result, valid};
use crate::{Builder, process};

pub(super) const MAX_THREADS_PER_BLOCK: u32 = 1024;
pub(super) const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
pub(super) const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];
pub(super) const SHARED_PER_BLOCK: u32 = 48 << 10;
pub(super) const SHARED_PER_BLOCK_OPT_IN: u32 = 99 << 10;
pub(super) const SHARED_PER_MULTIPROCESSOR: u32 = 100 << 10;
pub(super) const THREADS_PER_MULTIPROCESSOR: u32 = 2048;
pub(super) const BLOCKS_PER_MULTIPROCESSOR: u32 = 32;
pub(super) const MULTIPROCESSORS: u32 = 4;
pub(super) const WARP: u32 = 32;
pub(super) const ARCHITECTURE: u32 = 90;

fn describe(name: &'static str, device: i32, body: impl FnOnce(&Builder) -> Result) -> Code {
    enter_if_leased(name, Via::Device(device), |call| {
        ordinal(device)?;
        body(call.map_or(&Builder::default(), |call| &call.world.options))
    })
}

pub extern "C" fn cuDeviceGetCount(count: Out<i32>) -> Code {
    global("cuDeviceGetCount", || count.put(process::device_count() as i32))
}

pub extern "C" fn cuDeviceGet(device: Out<i32>, ordinal: i32) -> Code {
    describe("cuDeviceGet", ordinal, |_| device.put(ordinal))
}

pub extern "C" fn cuDeviceGetName(name: Out<u8>, capacity: i32, device: i32) -> Code {
    describe("cuDeviceGetName", device, |_| {
        name.put_text("Simulated GPU (cuda-sim)", capacity.max(0) as usize).map(drop)
    })
}

pub extern "C" fn cuDeviceGetUuid_v2(uuid: Out<CUuuid>, device: i32) -> Code {
    let mut bytes = *b"cuda-sim device\0";
    bytes[15] = device as u8;
    describe("cuDeviceGetUuid", device, |_| uuid.put(CUuuid { bytes }))
}
pub use cuDeviceGetUuid_v2 as cuDeviceGetUuid;

pub extern "C" fn cuDeviceTotalMem_v2(bytes: Out<u64>, device: i32) -> Code {
    describe("cuDeviceTotalMem", device, |options| bytes.put(options.memory))
}

pub extern "C" fn cuDeviceGetPCIBusId(id: Out<u8>, capacity: i32, device: i32) -> Code {
    describe("cuDeviceGetPCIBusId", device, |_| {
        id.put_text(&format!("0000:{:02x}:00.0", device + 1), capacity.max(0) as usize).map(drop)
    })
}

pub extern "C" fn cuDeviceComputeCapability(major: Out<u32>, minor: Out<u32>, device: i32) -> Code {
    describe("cuDeviceComputeCapability", device, |_| {
        major.put(ARCHITECTURE / 10)?;
        minor.put(ARCHITECTURE % 10)
    })
}

pub extern "C" fn cuDeviceCanAccessPeer(can: Out<i32>, device: i32, peer: i32) -> Code {
    enter_if_leased("cuDeviceCanAccessPeer", Via::Device(device), |call| {
        ordinal(device).and(ordinal(peer))?;
        let possible =
            call.is_some_and(|call| call.world.options.peer_access && call.device(peer).is_ok());
        can.put((possible && device != peer).into())
    })
}

pub extern "C" fn cuDeviceGetAttribute(value: Out<u32>, attribute: u32, device: i32) -> Code {
    // The last that CUDA 13.0 has.
    const LAST: u32 = CU_DEVICE_ATTRIBUTE_ONLY_PARTIAL_HOST_NATIVE_ATOMIC_SUPPORTED;
    describe("cuDeviceGetAttribute", device, |options| {
        valid((1..=LAST).contains(&attribute))?;
        value.put(match attribute {
            CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK => MAX_THREADS_PER_BLOCK,
            CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X => MAX_BLOCK[0],
            CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y => MAX_BLOCK[1],
            CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z => MAX_BLOCK[2],
            CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X => MAX_GRID[0],
            CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y => MAX_GRID[1],
            CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z => MAX_GRID[2],
            CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK => SHARED_PER_BLOCK,
            CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY => 64 << 10,
            CU_DEVICE_ATTRIBUTE_WARP_SIZE => WARP,
            CU_DEVICE_ATTRIBUTE_MAX_PITCH => i32::MAX as u32,
            CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK
            | CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR => 64 << 10,
            CU_DEVICE_ATTRIBUTE_CLOCK_RATE | CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE => 1_000_000,
            CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT => 512,
            CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT => MULTIPROCESSORS,
            CU_DEVICE_ATTRIBUTE_PCI_BUS_ID => device as u32 + 1,
            CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH => 256,
            CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE => 4 << 20,
            CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR => THREADS_PER_MULTIPROCESSOR,
            CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT
            | CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO => 2,
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => ARCHITECTURE / 10,
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR => ARCHITECTURE % 10,
            CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR => SHARED_PER_MULTIPROCESSOR,
            CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN => SHARED_PER_BLOCK_OPT_IN,
            CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED
            | CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED
            | CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED => {
                options.virtual_memory.into()
            }
            CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR => BLOCKS_PER_MULTIPROCESSOR,
            CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_WIDTH
                ..=CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_HEIGHT
            | CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LAYERED_WIDTH
            | CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_GATHER_WIDTH
                ..=CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_DEPTH_ALTERNATE
            | CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURECUBEMAP_WIDTH
            | CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURECUBEMAP_LAYERED_WIDTH => MAX_ARRAY_SIDE,
            CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LAYERED_LAYERS
            | CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_LAYERS
            | CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURECUBEMAP_LAYERED_LAYERS => MAX_ARRAY_LAYERS,
            CU_DEVICE_ATTRIBUTE_GPU_OVERLAP
            | CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY
            | CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS
            | CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH
            | CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY
            | CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS
            | CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING
            | CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED
            | CU_DEVICE_ATTRIBUTE_GLOBAL_L1_CACHE_SUPPORTED
            | CU_DEVICE_ATTRIBUTE_LOCAL_L1_CACHE_SUPPORTED
            | CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM
            | CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED
            | CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED
            | CU_DEVICE_ATTRIBUTE_CAN_USE_STREAM_WAIT_VALUE_NOR => 1,
            _ => 0,
        })
    })
}
