//! The constants and structs of `cuda.h` that the simulator uses, under the header's own names.
//! `cargo xtask check-nvidia` holds each to the header.

use std::ffi::c_void;

use super::pointer::In;
use crate::handle::Handle;
use crate::params::CUDA_MEMCPY3D;

pub const CU_AD_FORMAT_UNSIGNED_INT8: u32 = 1;
pub const CU_AD_FORMAT_UNSIGNED_INT16: u32 = 2;
pub const CU_AD_FORMAT_UNSIGNED_INT32: u32 = 3;
pub const CU_AD_FORMAT_SIGNED_INT8: u32 = 8;
pub const CU_AD_FORMAT_SIGNED_INT16: u32 = 9;
pub const CU_AD_FORMAT_SIGNED_INT32: u32 = 10;
pub const CU_AD_FORMAT_HALF: u32 = 16;
pub const CU_AD_FORMAT_FLOAT: u32 = 32;

pub const CU_CTX_FLAGS_MASK: u32 = 0xff;

pub const CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: u32 = 1;
pub const CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X: u32 = 2;
pub const CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y: u32 = 3;
pub const CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: u32 = 4;
pub const CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: u32 = 5;
pub const CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y: u32 = 6;
pub const CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: u32 = 7;
pub const CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: u32 = 8;
pub const CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY: u32 = 9;
pub const CU_DEVICE_ATTRIBUTE_WARP_SIZE: u32 = 10;
pub const CU_DEVICE_ATTRIBUTE_MAX_PITCH: u32 = 11;
pub const CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK: u32 = 12;
pub const CU_DEVICE_ATTRIBUTE_CLOCK_RATE: u32 = 13;
pub const CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT: u32 = 14;
pub const CU_DEVICE_ATTRIBUTE_GPU_OVERLAP: u32 = 15;
pub const CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: u32 = 16;
pub const CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY: u32 = 19;
pub const CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_WIDTH: u32 = 21;
pub const CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_HEIGHT: u32 = 28;
pub const CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_LAYERS: u32 = 29;
pub const CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS: u32 = 31;
pub const CU_DEVICE_ATTRIBUTE_PCI_BUS_ID: u32 = 33;
pub const CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: u32 = 36;
pub const CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: u32 = 37;
pub const CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: u32 = 38;
pub const CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: u32 = 39;
pub const CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT: u32 = 40;
pub const CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING: u32 = 41;
pub const CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LAYERED_WIDTH: u32 = 42;
pub const CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LAYERED_LAYERS: u32 = 43;
pub const CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_GATHER_WIDTH: u32 = 45;
pub const CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_DEPTH_ALTERNATE: u32 = 49;
pub const CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURECUBEMAP_WIDTH: u32 = 52;
pub const CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURECUBEMAP_LAYERED_WIDTH: u32 = 53;
pub const CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURECUBEMAP_LAYERED_LAYERS: u32 = 54;
pub const CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: u32 = 75;
pub const CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: u32 = 76;
pub const CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED: u32 = 78;
pub const CU_DEVICE_ATTRIBUTE_GLOBAL_L1_CACHE_SUPPORTED: u32 = 79;
pub const CU_DEVICE_ATTRIBUTE_LOCAL_L1_CACHE_SUPPORTED: u32 = 80;
pub const CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: u32 = 81;
pub const CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR: u32 = 82;
pub const CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY: u32 = 83;
pub const CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO: u32 = 87;
pub const CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS: u32 = 89;
pub const CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM: u32 = 91;
pub const CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH: u32 = 95;
pub const CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: u32 = 97;
pub const CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED: u32 = 99;
pub const CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED: u32 = 102;
pub const CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED: u32 = 103;
pub const CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR: u32 = 106;
pub const CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED: u32 = 110;
pub const CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: u32 = 115;
pub const CU_DEVICE_ATTRIBUTE_CAN_USE_STREAM_WAIT_VALUE_NOR: u32 = 123;
pub const CU_DEVICE_ATTRIBUTE_ONLY_PARTIAL_HOST_NATIVE_ATOMIC_SUPPORTED: u32 = 147;

pub const CU_DEVICE_INVALID: i32 = -2;
pub const CU_DEVICE_CPU: i32 = -1;

pub const CU_EVENT_BLOCKING_SYNC: u32 = 1;
pub const CU_EVENT_DISABLE_TIMING: u32 = 2;
pub const CU_EVENT_INTERPROCESS: u32 = 4;
pub const CU_EVENT_RECORD_EXTERNAL: u32 = 1;
pub const CU_EVENT_WAIT_EXTERNAL: u32 = 1;

pub const CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: u32 = 0;
pub const CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: u32 = 1;
pub const CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES: u32 = 2;
pub const CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: u32 = 3;
pub const CU_FUNC_ATTRIBUTE_NUM_REGS: u32 = 4;
pub const CU_FUNC_ATTRIBUTE_PTX_VERSION: u32 = 5;
pub const CU_FUNC_ATTRIBUTE_BINARY_VERSION: u32 = 6;
pub const CU_FUNC_ATTRIBUTE_CACHE_MODE_CA: u32 = 7;
pub const CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: u32 = 8;
pub const CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT: u32 = 9;
pub const CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET: u32 = 10;
pub const CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH: u32 = 11;
pub const CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE: u32 = 15;

pub const CU_FUNC_CACHE_PREFER_EQUAL: u32 = 3;

pub const CU_FUNCTION_LOADING_STATE_LOADED: u32 = 1;

pub const CU_GET_PROC_ADDRESS_SUCCESS: u32 = 0;
pub const CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND: u32 = 1;
pub const CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT: u32 = 2;
pub const CU_GET_PROC_ADDRESS_LEGACY_STREAM: u64 = 1;
pub const CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM: u64 = 2;

pub const CU_GRAPH_EXEC_UPDATE_SUCCESS: u32 = 0;
pub const CU_GRAPH_EXEC_UPDATE_ERROR: u32 = 1;
pub const CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED: u32 = 2;
pub const CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED: u32 = 3;
pub const CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED: u32 = 5;
pub const CU_GRAPH_EXEC_UPDATE_ERROR_UNSUPPORTED_FUNCTION_CHANGE: u32 = 7;
pub const CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED: u32 = 8;

pub const CU_GRAPH_NODE_TYPE_KERNEL: u32 = 0;
pub const CU_GRAPH_NODE_TYPE_MEMCPY: u32 = 1;
pub const CU_GRAPH_NODE_TYPE_MEMSET: u32 = 2;
pub const CU_GRAPH_NODE_TYPE_HOST: u32 = 3;
pub const CU_GRAPH_NODE_TYPE_GRAPH: u32 = 4;
pub const CU_GRAPH_NODE_TYPE_EMPTY: u32 = 5;
pub const CU_GRAPH_NODE_TYPE_WAIT_EVENT: u32 = 6;
pub const CU_GRAPH_NODE_TYPE_EVENT_RECORD: u32 = 7;
pub const CU_GRAPH_NODE_TYPE_MEM_ALLOC: u32 = 10;
pub const CU_GRAPH_NODE_TYPE_MEM_FREE: u32 = 11;
pub const CU_GRAPH_NODE_TYPE_BATCH_MEM_OP: u32 = 12;

pub const CU_JIT_INFO_LOG_BUFFER: u32 = 3;
pub const CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES: u32 = 4;
pub const CU_JIT_ERROR_LOG_BUFFER: u32 = 5;
pub const CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES: u32 = 6;

pub const CU_JIT_INPUT_CUBIN: u32 = 0;
pub const CU_JIT_INPUT_PTX: u32 = 1;
pub const CU_JIT_INPUT_FATBINARY: u32 = 2;
pub const CU_JIT_INPUT_OBJECT: u32 = 3;
pub const CU_JIT_INPUT_LIBRARY: u32 = 4;
pub const CU_JIT_INPUT_NVVM: u32 = 5;

pub const CU_LAUNCH_ATTRIBUTE_IGNORE: u32 = 0;
pub const CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW: u32 = 1;
pub const CU_LAUNCH_ATTRIBUTE_COOPERATIVE: u32 = 2;
pub const CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY: u32 = 3;
pub const CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION: u32 = 4;
pub const CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE: u32 = 5;
pub const CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION: u32 = 6;
pub const CU_LAUNCH_ATTRIBUTE_PRIORITY: u32 = 8;
pub const CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP: u32 = 9;
pub const CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN: u32 = 10;
pub const CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT: u32 = 14;

pub const CU_LAUNCH_PARAM_END: u64 = 0;
pub const CU_LAUNCH_PARAM_BUFFER_POINTER: u64 = 1;
pub const CU_LAUNCH_PARAM_BUFFER_SIZE: u64 = 2;

pub const CU_LIMIT_STACK_SIZE: u32 = 0;
pub const CU_LIMIT_PRINTF_FIFO_SIZE: u32 = 1;
pub const CU_LIMIT_MALLOC_HEAP_SIZE: u32 = 2;
pub const CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT: u32 = 4;
pub const CU_LIMIT_MAX_L2_FETCH_GRANULARITY: u32 = 5;

pub const CU_MEM_ACCESS_FLAGS_PROT_NONE: u32 = 0;
pub const CU_MEM_ACCESS_FLAGS_PROT_READ: u32 = 1;
pub const CU_MEM_ACCESS_FLAGS_PROT_READWRITE: u32 = 3;
pub const CU_MEM_ALLOC_GRANULARITY_RECOMMENDED: u32 = 1;
pub const CU_MEM_ALLOCATION_TYPE_PINNED: u32 = 1;
pub const CU_MEM_HANDLE_TYPE_NONE: u32 = 0;
pub const CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR: u32 = 1;
pub const CU_MEM_LOCATION_TYPE_INVALID: u32 = 0;
pub const CU_MEM_LOCATION_TYPE_DEVICE: u32 = 1;
pub const CU_MEM_LOCATION_TYPE_HOST: u32 = 2;
pub const CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT: u32 = 4;

pub const CU_MEM_ADVISE_SET_READ_MOSTLY: u32 = 1;
pub const CU_MEM_ADVISE_UNSET_READ_MOSTLY: u32 = 2;
pub const CU_MEM_ADVISE_SET_PREFERRED_LOCATION: u32 = 3;
pub const CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION: u32 = 4;
pub const CU_MEM_ADVISE_SET_ACCESSED_BY: u32 = 5;
pub const CU_MEM_ADVISE_UNSET_ACCESSED_BY: u32 = 6;

pub const CU_MEM_ATTACH_GLOBAL: u32 = 1;
pub const CU_MEM_ATTACH_HOST: u32 = 2;
pub const CU_MEM_ATTACH_SINGLE: u32 = 4;

pub const CU_MEMHOSTALLOC_PORTABLE: u32 = 1;
pub const CU_MEMHOSTALLOC_DEVICEMAP: u32 = 2;
pub const CU_MEMHOSTALLOC_WRITECOMBINED: u32 = 4;

pub const CU_MEMHOSTREGISTER_PORTABLE: u32 = 1;
pub const CU_MEMHOSTREGISTER_DEVICEMAP: u32 = 2;
pub const CU_MEMHOSTREGISTER_IOMEMORY: u32 = 4;
pub const CU_MEMHOSTREGISTER_READ_ONLY: u32 = 8;

pub const CU_MEMORYTYPE_HOST: u32 = 1;
pub const CU_MEMORYTYPE_DEVICE: u32 = 2;
pub const CU_MEMORYTYPE_ARRAY: u32 = 3;
pub const CU_MEMORYTYPE_UNIFIED: u32 = 4;

pub const CU_MEMPOOL_ATTR_RELEASE_THRESHOLD: u32 = 4;
pub const CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT: u32 = 5;
pub const CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH: u32 = 6;
pub const CU_MEMPOOL_ATTR_USED_MEM_CURRENT: u32 = 7;
pub const CU_MEMPOOL_ATTR_USED_MEM_HIGH: u32 = 8;

pub const CU_MODULE_LAZY_LOADING: u32 = 2;

pub const CU_POINTER_ATTRIBUTE_CONTEXT: u32 = 1;
pub const CU_POINTER_ATTRIBUTE_MEMORY_TYPE: u32 = 2;
pub const CU_POINTER_ATTRIBUTE_DEVICE_POINTER: u32 = 3;
pub const CU_POINTER_ATTRIBUTE_HOST_POINTER: u32 = 4;
pub const CU_POINTER_ATTRIBUTE_BUFFER_ID: u32 = 7;
pub const CU_POINTER_ATTRIBUTE_IS_MANAGED: u32 = 8;
pub const CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: u32 = 9;
pub const CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: u32 = 11;
pub const CU_POINTER_ATTRIBUTE_RANGE_SIZE: u32 = 12;
pub const CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE: u32 = 17;
pub const CU_POINTER_ATTRIBUTE_MAPPING_SIZE: u32 = 18;
pub const CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR: u32 = 19;

pub const CU_SHARED_MEM_CONFIG_FOUR_BYTE_BANK_SIZE: u32 = 1;
pub const CU_SHARED_MEM_CONFIG_EIGHT_BYTE_BANK_SIZE: u32 = 2;

pub const CU_STREAM_CAPTURE_MODE_GLOBAL: u32 = 0;
pub const CU_STREAM_CAPTURE_MODE_THREAD_LOCAL: u32 = 1;
pub const CU_STREAM_CAPTURE_MODE_RELAXED: u32 = 2;

pub const CU_STREAM_CAPTURE_STATUS_NONE: u32 = 0;
pub const CU_STREAM_CAPTURE_STATUS_ACTIVE: u32 = 1;
pub const CU_STREAM_CAPTURE_STATUS_INVALIDATED: u32 = 2;

pub const CU_STREAM_NON_BLOCKING: u32 = 1;

pub const CU_STREAM_SET_CAPTURE_DEPENDENCIES: u32 = 1;

pub const CU_STREAM_WAIT_VALUE_GEQ: u32 = 0;
pub const CU_STREAM_WAIT_VALUE_EQ: u32 = 1;
pub const CU_STREAM_WAIT_VALUE_AND: u32 = 2;
pub const CU_STREAM_WAIT_VALUE_NOR: u32 = 3;
pub const CU_STREAM_WAIT_VALUE_FLUSH: u32 = 1 << 30;

pub const CUDA_ARRAY3D_LAYERED: u32 = 1;
pub const CUDA_ARRAY3D_SURFACE_LDST: u32 = 2;
pub const CUDA_ARRAY3D_CUBEMAP: u32 = 4;
pub const CUDA_ARRAY3D_TEXTURE_GATHER: u32 = 8;

pub const CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH: u64 = 1;
pub const CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD: u64 = 2;
pub const CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH: u64 = 4;
pub const CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY: u64 = 8;

pub const CUDA_GRAPH_INSTANTIATE_SUCCESS: u32 = 0;
pub const CUDA_GRAPH_INSTANTIATE_ERROR: u32 = 1;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct CUctxCreateParams {
    pub execAffinityParams: In<c_void>,
    pub numExecAffinityParams: i32,
    pub cigParams: In<c_void>,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct CUlaunchConfig {
    pub gridDimX: u32,
    pub gridDimY: u32,
    pub gridDimZ: u32,
    pub blockDimX: u32,
    pub blockDimY: u32,
    pub blockDimZ: u32,
    pub sharedMemBytes: u32,
    pub hStream: Handle,
    pub attrs: In<CUlaunchAttribute>,
    pub numAttrs: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct CUmemAccessDesc {
    pub location: CUmemLocation,
    pub flags: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct CUmemAllocationProp {
    pub type_: u32,
    pub requestedHandleTypes: u32,
    pub location: CUmemLocation,
    pub win32HandleMetaData: In<c_void>,
    pub allocFlags: AllocationFlags,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct AllocationFlags {
    pub compressionType: u8,
    pub gpuDirectRDMACapable: u8,
    pub usage: u16,
    pub reserved: [u8; 4],
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct CUmemLocation {
    pub type_: u32,
    pub id: i32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct CUmemPoolProps {
    pub allocType: u32,
    pub handleTypes: u32,
    pub location: CUmemLocation,
    pub win32SecurityAttributes: In<c_void>,
    pub maxSize: usize,
    pub usage: u16,
    pub reserved: [u8; 54],
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct CUuuid {
    pub bytes: [u8; 16],
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct CUlaunchAttribute {
    pub id: u32,
    pub pad: [u8; 4],
    pub value: CUlaunchAttributeValue,
}

/// A union, of which this is the largest member.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct CUlaunchAttributeValue {
    pub pad: [u8; 64],
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct CUDA_ARRAY_DESCRIPTOR {
    pub Width: u64,
    pub Height: u64,
    pub Format: u32,
    pub NumChannels: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct CUDA_MEMCPY2D {
    pub srcXInBytes: u64,
    pub srcY: u64,
    pub srcMemoryType: u32,
    pub srcHost: u64,
    pub srcDevice: u64,
    pub srcArray: u64,
    pub srcPitch: u64,
    pub dstXInBytes: u64,
    pub dstY: u64,
    pub dstMemoryType: u32,
    pub dstHost: u64,
    pub dstDevice: u64,
    pub dstArray: u64,
    pub dstPitch: u64,
    pub WidthInBytes: u64,
    pub Height: u64,
}

#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub struct CUgraphEdgeData {
    pub from_port: u8,
    pub to_port: u8,
    pub type_: u8,
    pub reserved: [u8; 5],
}

/// `reserved1` is the largest member of a union, of which `type_` selects one.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct CUgraphNodeParams {
    pub type_: u32,
    pub reserved0: [i32; 3],
    pub reserved1: [i64; 29],
    pub reserved2: i64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct CUDA_KERNEL_NODE_PARAMS_v1 {
    pub func: Handle,
    pub gridDimX: u32,
    pub gridDimY: u32,
    pub gridDimZ: u32,
    pub blockDimX: u32,
    pub blockDimY: u32,
    pub blockDimZ: u32,
    pub sharedMemBytes: u32,
    pub kernelParams: In<In<u8>>,
    pub extra: In<In<u8>>,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct CUDA_KERNEL_NODE_PARAMS {
    pub func: Handle,
    pub gridDimX: u32,
    pub gridDimY: u32,
    pub gridDimZ: u32,
    pub blockDimX: u32,
    pub blockDimY: u32,
    pub blockDimZ: u32,
    pub sharedMemBytes: u32,
    pub kernelParams: In<In<u8>>,
    pub extra: In<In<u8>>,
    pub kern: Handle,
    pub ctx: Handle,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct CUDA_MEMCPY_NODE_PARAMS {
    pub flags: i32,
    pub reserved: i32,
    pub copyCtx: Handle,
    pub copyParams: CUDA_MEMCPY3D,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct CUDA_HOST_NODE_PARAMS {
    pub fn_: Option<unsafe extern "C" fn(*mut c_void)>,
    pub userData: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct CUDA_CHILD_GRAPH_NODE_PARAMS {
    pub graph: Handle,
    pub ownership: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct CUDA_MEM_ALLOC_NODE_PARAMS {
    pub poolProps: CUmemPoolProps,
    pub accessDescs: In<CUmemAccessDesc>,
    pub accessDescCount: usize,
    pub bytesize: u64,
    pub dptr: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct CUDA_GRAPH_INSTANTIATE_PARAMS {
    pub flags: u64,
    pub hUploadStream: Handle,
    pub hErrNode_out: Handle,
    pub result_out: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct CUgraphExecUpdateResultInfo {
    pub result: u32,
    pub errorNode: Handle,
    pub errorFromNode: Handle,
}
