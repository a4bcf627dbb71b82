//! Every function that `cust::sys` declares. One left out would be a link error for a dependent
//! that calls it through cust.

#![allow(non_snake_case, clippy::too_many_arguments)]

use std::ffi::{c_char, c_int, c_uchar, c_uint, c_ulonglong, c_ushort, c_void};

use cust::sys::*;

functions! {
    cuArray3DCreate_v2(*mut CUarray, *const CUDA_ARRAY3D_DESCRIPTOR);
    cuArray3DGetDescriptor_v2(*mut CUDA_ARRAY3D_DESCRIPTOR, CUarray);
    cuArrayCreate_v2(*mut CUarray, *const CUDA_ARRAY_DESCRIPTOR);
    cuArrayDestroy(CUarray);
    cuArrayGetDescriptor_v2(*mut CUDA_ARRAY_DESCRIPTOR, CUarray);
    cuArrayGetPlane(*mut CUarray, CUarray, c_uint);
    cuArrayGetSparseProperties(*mut CUDA_ARRAY_SPARSE_PROPERTIES, CUarray);
    cuCtxAttach(*mut CUcontext, c_uint);
    cuCtxCreate_v2(*mut CUcontext, c_uint, CUdevice);
    cuCtxCreate_v3(*mut CUcontext, *mut CUexecAffinityParam, c_int, c_uint, CUdevice);
    cuCtxDestroy_v2(CUcontext);
    cuCtxDetach(CUcontext);
    cuCtxDisablePeerAccess(CUcontext);
    cuCtxEnablePeerAccess(CUcontext, c_uint);
    cuCtxGetApiVersion(CUcontext, *mut c_uint);
    cuCtxGetCacheConfig(*mut CUfunc_cache);
    cuCtxGetCurrent(*mut CUcontext);
    cuCtxGetDevice(*mut CUdevice);
    cuCtxGetExecAffinity(*mut CUexecAffinityParam, CUexecAffinityType);
    cuCtxGetFlags(*mut c_uint);
    cuCtxGetLimit(*mut usize, CUlimit);
    cuCtxGetSharedMemConfig(*mut CUsharedconfig);
    cuCtxGetStreamPriorityRange(*mut c_int, *mut c_int);
    cuCtxPopCurrent_v2(*mut CUcontext);
    cuCtxPushCurrent_v2(CUcontext);
    cuCtxResetPersistingL2Cache();
    cuCtxSetCacheConfig(CUfunc_cache);
    cuCtxSetCurrent(CUcontext);
    cuCtxSetLimit(CUlimit, usize);
    cuCtxSetSharedMemConfig(CUsharedconfig);
    cuCtxSynchronize();
    cuDestroyExternalMemory(CUexternalMemory);
    cuDestroyExternalSemaphore(CUexternalSemaphore);
    cuDeviceCanAccessPeer(*mut c_int, CUdevice, CUdevice);
    cuDeviceComputeCapability(*mut c_int, *mut c_int, CUdevice);
    cuDeviceGet(*mut CUdevice, c_int);
    cuDeviceGetAttribute(*mut c_int, CUdevice_attribute, CUdevice);
    cuDeviceGetByPCIBusId(*mut CUdevice, *const c_char);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGetDefaultMemPool(*mut CUmemoryPool, CUdevice);
    cuDeviceGetExecAffinitySupport(*mut c_int, CUexecAffinityType, CUdevice);
    cuDeviceGetGraphMemAttribute(CUdevice, CUgraphMem_attribute, *mut c_void);
    cuDeviceGetLuid(*mut c_char, *mut c_uint, CUdevice);
    cuDeviceGetMemPool(*mut CUmemoryPool, CUdevice);
    cuDeviceGetName(*mut c_char, c_int, CUdevice);
    cuDeviceGetNvSciSyncAttributes(*mut c_void, CUdevice, c_int);
    cuDeviceGetP2PAttribute(*mut c_int, CUdevice_P2PAttribute, CUdevice, CUdevice);
    cuDeviceGetPCIBusId(*mut c_char, c_int, CUdevice);
    cuDeviceGetProperties(*mut CUdevprop, CUdevice);
    cuDeviceGetTexture1DLinearMaxWidth(*mut usize, CUarray_format, c_uint, CUdevice);
    cuDeviceGetUuid(*mut CUuuid, CUdevice);
    cuDeviceGetUuid_v2(*mut CUuuid, CUdevice);
    cuDeviceGraphMemTrim(CUdevice);
    cuDevicePrimaryCtxGetState(CUdevice, *mut c_uint, *mut c_int);
    cuDevicePrimaryCtxRelease_v2(CUdevice);
    cuDevicePrimaryCtxReset_v2(CUdevice);
    cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice);
    cuDevicePrimaryCtxSetFlags_v2(CUdevice, c_uint);
    cuDeviceSetGraphMemAttribute(CUdevice, CUgraphMem_attribute, *mut c_void);
    cuDeviceSetMemPool(CUdevice, CUmemoryPool);
    cuDeviceTotalMem_v2(*mut usize, CUdevice);
    cuDriverGetVersion(*mut c_int);
    cuEventCreate(*mut CUevent, c_uint);
    cuEventDestroy_v2(CUevent);
    cuEventElapsedTime(*mut f32, CUevent, CUevent);
    cuEventQuery(CUevent);
    cuEventRecord(CUevent, CUstream);
    cuEventRecordWithFlags(CUevent, CUstream, c_uint);
    cuEventSynchronize(CUevent);
    cuExternalMemoryGetMappedBuffer(
        *mut CUdeviceptr, CUexternalMemory, *const CUDA_EXTERNAL_MEMORY_BUFFER_DESC
    );
    cuExternalMemoryGetMappedMipmappedArray(
        *mut CUmipmappedArray, CUexternalMemory, *const CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC
    );
    cuFlushGPUDirectRDMAWrites(CUflushGPUDirectRDMAWritesTarget, CUflushGPUDirectRDMAWritesScope);
    cuFuncGetAttribute(*mut c_int, CUfunction_attribute, CUfunction);
    cuFuncGetModule(*mut CUmodule, CUfunction);
    cuFuncSetAttribute(CUfunction, CUfunction_attribute, c_int);
    cuFuncSetBlockShape(CUfunction, c_int, c_int, c_int);
    cuFuncSetCacheConfig(CUfunction, CUfunc_cache);
    cuFuncSetSharedMemConfig(CUfunction, CUsharedconfig);
    cuFuncSetSharedSize(CUfunction, c_uint);
    cuGetErrorName(CUresult, *mut *const c_char);
    cuGetErrorString(CUresult, *mut *const c_char);
    cuGetExportTable(*mut *const c_void, *const CUuuid);
    cuGetProcAddress(*const c_char, *mut *mut c_void, c_int, cuuint64_t);
    cuGraphAddChildGraphNode(*mut CUgraphNode, CUgraph, *const CUgraphNode, usize, CUgraph);
    cuGraphAddDependencies(CUgraph, *const CUgraphNode, *const CUgraphNode, usize);
    cuGraphAddEmptyNode(*mut CUgraphNode, CUgraph, *const CUgraphNode, usize);
    cuGraphAddEventRecordNode(*mut CUgraphNode, CUgraph, *const CUgraphNode, usize, CUevent);
    cuGraphAddEventWaitNode(*mut CUgraphNode, CUgraph, *const CUgraphNode, usize, CUevent);
    cuGraphAddExternalSemaphoresSignalNode(
        *mut CUgraphNode, CUgraph, *const CUgraphNode, usize, *const CUDA_EXT_SEM_SIGNAL_NODE_PARAMS
    );
    cuGraphAddExternalSemaphoresWaitNode(
        *mut CUgraphNode, CUgraph, *const CUgraphNode, usize, *const CUDA_EXT_SEM_WAIT_NODE_PARAMS
    );
    cuGraphAddHostNode(
        *mut CUgraphNode, CUgraph, *const CUgraphNode, usize, *const CUDA_HOST_NODE_PARAMS
    );
    cuGraphAddKernelNode(
        *mut CUgraphNode, CUgraph, *const CUgraphNode, usize, *const CUDA_KERNEL_NODE_PARAMS
    );
    cuGraphAddMemAllocNode(
        *mut CUgraphNode, CUgraph, *const CUgraphNode, usize, *mut CUDA_MEM_ALLOC_NODE_PARAMS
    );
    cuGraphAddMemFreeNode(*mut CUgraphNode, CUgraph, *const CUgraphNode, usize, CUdeviceptr);
    cuGraphAddMemcpyNode(
        *mut CUgraphNode, CUgraph, *const CUgraphNode, usize, *const CUDA_MEMCPY3D, CUcontext
    );
    cuGraphAddMemsetNode(
        *mut CUgraphNode, CUgraph, *const CUgraphNode, usize, *const CUDA_MEMSET_NODE_PARAMS,
        CUcontext
    );
    cuGraphChildGraphNodeGetGraph(CUgraphNode, *mut CUgraph);
    cuGraphClone(*mut CUgraph, CUgraph);
    cuGraphCreate(*mut CUgraph, c_uint);
    cuGraphDebugDotPrint(CUgraph, *const c_char, c_uint);
    cuGraphDestroy(CUgraph);
    cuGraphDestroyNode(CUgraphNode);
    cuGraphEventRecordNodeGetEvent(CUgraphNode, *mut CUevent);
    cuGraphEventRecordNodeSetEvent(CUgraphNode, CUevent);
    cuGraphEventWaitNodeGetEvent(CUgraphNode, *mut CUevent);
    cuGraphEventWaitNodeSetEvent(CUgraphNode, CUevent);
    cuGraphExecChildGraphNodeSetParams(CUgraphExec, CUgraphNode, CUgraph);
    cuGraphExecDestroy(CUgraphExec);
    cuGraphExecEventRecordNodeSetEvent(CUgraphExec, CUgraphNode, CUevent);
    cuGraphExecEventWaitNodeSetEvent(CUgraphExec, CUgraphNode, CUevent);
    cuGraphExecExternalSemaphoresSignalNodeSetParams(
        CUgraphExec, CUgraphNode, *const CUDA_EXT_SEM_SIGNAL_NODE_PARAMS
    );
    cuGraphExecExternalSemaphoresWaitNodeSetParams(
        CUgraphExec, CUgraphNode, *const CUDA_EXT_SEM_WAIT_NODE_PARAMS
    );
    cuGraphExecHostNodeSetParams(CUgraphExec, CUgraphNode, *const CUDA_HOST_NODE_PARAMS);
    cuGraphExecKernelNodeSetParams(CUgraphExec, CUgraphNode, *const CUDA_KERNEL_NODE_PARAMS);
    cuGraphExecMemcpyNodeSetParams(CUgraphExec, CUgraphNode, *const CUDA_MEMCPY3D, CUcontext);
    cuGraphExecMemsetNodeSetParams(
        CUgraphExec, CUgraphNode, *const CUDA_MEMSET_NODE_PARAMS, CUcontext
    );
    cuGraphExecUpdate(CUgraphExec, CUgraph, *mut CUgraphNode, *mut CUgraphExecUpdateResult);
    cuGraphExternalSemaphoresSignalNodeGetParams(CUgraphNode, *mut CUDA_EXT_SEM_SIGNAL_NODE_PARAMS);
    cuGraphExternalSemaphoresSignalNodeSetParams(
        CUgraphNode, *const CUDA_EXT_SEM_SIGNAL_NODE_PARAMS
    );
    cuGraphExternalSemaphoresWaitNodeGetParams(CUgraphNode, *mut CUDA_EXT_SEM_WAIT_NODE_PARAMS);
    cuGraphExternalSemaphoresWaitNodeSetParams(CUgraphNode, *const CUDA_EXT_SEM_WAIT_NODE_PARAMS);
    cuGraphGetEdges(CUgraph, *mut CUgraphNode, *mut CUgraphNode, *mut usize);
    cuGraphGetNodes(CUgraph, *mut CUgraphNode, *mut usize);
    cuGraphGetRootNodes(CUgraph, *mut CUgraphNode, *mut usize);
    cuGraphHostNodeGetParams(CUgraphNode, *mut CUDA_HOST_NODE_PARAMS);
    cuGraphHostNodeSetParams(CUgraphNode, *const CUDA_HOST_NODE_PARAMS);
    cuGraphInstantiateWithFlags(*mut CUgraphExec, CUgraph, c_ulonglong);
    cuGraphInstantiate_v2(*mut CUgraphExec, CUgraph, *mut CUgraphNode, *mut c_char, usize);
    cuGraphKernelNodeCopyAttributes(CUgraphNode, CUgraphNode);
    cuGraphKernelNodeGetAttribute(CUgraphNode, CUkernelNodeAttrID, *mut CUkernelNodeAttrValue);
    cuGraphKernelNodeGetParams(CUgraphNode, *mut CUDA_KERNEL_NODE_PARAMS);
    cuGraphKernelNodeSetAttribute(CUgraphNode, CUkernelNodeAttrID, *const CUkernelNodeAttrValue);
    cuGraphKernelNodeSetParams(CUgraphNode, *const CUDA_KERNEL_NODE_PARAMS);
    cuGraphLaunch(CUgraphExec, CUstream);
    cuGraphMemAllocNodeGetParams(CUgraphNode, *mut CUDA_MEM_ALLOC_NODE_PARAMS);
    cuGraphMemFreeNodeGetParams(CUgraphNode, *mut CUdeviceptr);
    cuGraphMemcpyNodeGetParams(CUgraphNode, *mut CUDA_MEMCPY3D);
    cuGraphMemcpyNodeSetParams(CUgraphNode, *const CUDA_MEMCPY3D);
    cuGraphMemsetNodeGetParams(CUgraphNode, *mut CUDA_MEMSET_NODE_PARAMS);
    cuGraphMemsetNodeSetParams(CUgraphNode, *const CUDA_MEMSET_NODE_PARAMS);
    cuGraphNodeFindInClone(*mut CUgraphNode, CUgraphNode, CUgraph);
    cuGraphNodeGetDependencies(CUgraphNode, *mut CUgraphNode, *mut usize);
    cuGraphNodeGetDependentNodes(CUgraphNode, *mut CUgraphNode, *mut usize);
    cuGraphNodeGetType(CUgraphNode, *mut CUgraphNodeType);
    cuGraphReleaseUserObject(CUgraph, CUuserObject, c_uint);
    cuGraphRemoveDependencies(CUgraph, *const CUgraphNode, *const CUgraphNode, usize);
    cuGraphRetainUserObject(CUgraph, CUuserObject, c_uint, c_uint);
    cuGraphUpload(CUgraphExec, CUstream);
    cuGraphicsMapResources(c_uint, *mut CUgraphicsResource, CUstream);
    cuGraphicsResourceGetMappedMipmappedArray(*mut CUmipmappedArray, CUgraphicsResource);
    cuGraphicsResourceGetMappedPointer_v2(*mut CUdeviceptr, *mut usize, CUgraphicsResource);
    cuGraphicsResourceSetMapFlags_v2(CUgraphicsResource, c_uint);
    cuGraphicsSubResourceGetMappedArray(*mut CUarray, CUgraphicsResource, c_uint, c_uint);
    cuGraphicsUnmapResources(c_uint, *mut CUgraphicsResource, CUstream);
    cuGraphicsUnregisterResource(CUgraphicsResource);
    cuImportExternalMemory(*mut CUexternalMemory, *const CUDA_EXTERNAL_MEMORY_HANDLE_DESC);
    cuImportExternalSemaphore(*mut CUexternalSemaphore, *const CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC);
    cuInit(c_uint);
    cuIpcCloseMemHandle(CUdeviceptr);
    cuIpcGetEventHandle(*mut CUipcEventHandle, CUevent);
    cuIpcGetMemHandle(*mut CUipcMemHandle, CUdeviceptr);
    cuIpcOpenEventHandle(*mut CUevent, CUipcEventHandle);
    cuIpcOpenMemHandle_v2(*mut CUdeviceptr, CUipcMemHandle, c_uint);
    cuLaunch(CUfunction);
    cuLaunchCooperativeKernel(
        CUfunction, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, CUstream,
        *mut *mut c_void
    );
    cuLaunchCooperativeKernelMultiDevice(*mut CUDA_LAUNCH_PARAMS, c_uint, c_uint);
    cuLaunchGrid(CUfunction, c_int, c_int);
    cuLaunchGridAsync(CUfunction, c_int, c_int, CUstream);
    cuLaunchHostFunc(CUstream, CUhostFn, *mut c_void);
    cuLaunchKernel(
        CUfunction, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, CUstream,
        *mut *mut c_void, *mut *mut c_void
    );
    cuLinkAddData_v2(
        CUlinkState, CUjitInputType, *mut c_void, usize, *const c_char, c_uint, *mut CUjit_option,
        *mut *mut c_void
    );
    cuLinkAddFile_v2(
        CUlinkState, CUjitInputType, *const c_char, c_uint, *mut CUjit_option, *mut *mut c_void
    );
    cuLinkComplete(CUlinkState, *mut *mut c_void, *mut usize);
    cuLinkCreate_v2(c_uint, *mut CUjit_option, *mut *mut c_void, *mut CUlinkState);
    cuLinkDestroy(CUlinkState);
    cuMemAddressFree(CUdeviceptr, usize);
    cuMemAddressReserve(*mut CUdeviceptr, usize, usize, CUdeviceptr, c_ulonglong);
    cuMemAdvise(CUdeviceptr, usize, CUmem_advise, CUdevice);
    cuMemAllocAsync(*mut CUdeviceptr, usize, CUstream);
    cuMemAllocFromPoolAsync(*mut CUdeviceptr, usize, CUmemoryPool, CUstream);
    cuMemAllocHost_v2(*mut *mut c_void, usize);
    cuMemAllocManaged(*mut CUdeviceptr, usize, c_uint);
    cuMemAllocPitch_v2(*mut CUdeviceptr, *mut usize, usize, usize, c_uint);
    cuMemAlloc_v2(*mut CUdeviceptr, usize);
    cuMemCreate(*mut CUmemGenericAllocationHandle, usize, *const CUmemAllocationProp, c_ulonglong);
    cuMemExportToShareableHandle(
        *mut c_void, CUmemGenericAllocationHandle, CUmemAllocationHandleType, c_ulonglong
    );
    cuMemFreeAsync(CUdeviceptr, CUstream);
    cuMemFreeHost(*mut c_void);
    cuMemFree_v2(CUdeviceptr);
    cuMemGetAccess(*mut c_ulonglong, *const CUmemLocation, CUdeviceptr);
    cuMemGetAddressRange_v2(*mut CUdeviceptr, *mut usize, CUdeviceptr);
    cuMemGetAllocationGranularity(
        *mut usize, *const CUmemAllocationProp, CUmemAllocationGranularity_flags
    );
    cuMemGetAllocationPropertiesFromHandle(*mut CUmemAllocationProp, CUmemGenericAllocationHandle);
    cuMemGetInfo_v2(*mut usize, *mut usize);
    cuMemHostAlloc(*mut *mut c_void, usize, c_uint);
    cuMemHostGetDevicePointer_v2(*mut CUdeviceptr, *mut c_void, c_uint);
    cuMemHostGetFlags(*mut c_uint, *mut c_void);
    cuMemHostRegister_v2(*mut c_void, usize, c_uint);
    cuMemHostUnregister(*mut c_void);
    cuMemImportFromShareableHandle(
        *mut CUmemGenericAllocationHandle, *mut c_void, CUmemAllocationHandleType
    );
    cuMemMap(CUdeviceptr, usize, usize, CUmemGenericAllocationHandle, c_ulonglong);
    cuMemMapArrayAsync(*mut CUarrayMapInfo, c_uint, CUstream);
    cuMemPoolCreate(*mut CUmemoryPool, *const CUmemPoolProps);
    cuMemPoolDestroy(CUmemoryPool);
    cuMemPoolExportPointer(*mut CUmemPoolPtrExportData, CUdeviceptr);
    cuMemPoolExportToShareableHandle(
        *mut c_void, CUmemoryPool, CUmemAllocationHandleType, c_ulonglong
    );
    cuMemPoolGetAccess(*mut CUmemAccess_flags, CUmemoryPool, *mut CUmemLocation);
    cuMemPoolGetAttribute(CUmemoryPool, CUmemPool_attribute, *mut c_void);
    cuMemPoolImportFromShareableHandle(
        *mut CUmemoryPool, *mut c_void, CUmemAllocationHandleType, c_ulonglong
    );
    cuMemPoolImportPointer(*mut CUdeviceptr, CUmemoryPool, *mut CUmemPoolPtrExportData);
    cuMemPoolSetAccess(CUmemoryPool, *const CUmemAccessDesc, usize);
    cuMemPoolSetAttribute(CUmemoryPool, CUmemPool_attribute, *mut c_void);
    cuMemPoolTrimTo(CUmemoryPool, usize);
    cuMemPrefetchAsync(CUdeviceptr, usize, CUdevice, CUstream);
    cuMemRangeGetAttribute(*mut c_void, usize, CUmem_range_attribute, CUdeviceptr, usize);
    cuMemRangeGetAttributes(
        *mut *mut c_void, *mut usize, *mut CUmem_range_attribute, usize, CUdeviceptr, usize
    );
    cuMemRelease(CUmemGenericAllocationHandle);
    cuMemRetainAllocationHandle(*mut CUmemGenericAllocationHandle, *mut c_void);
    cuMemSetAccess(CUdeviceptr, usize, *const CUmemAccessDesc, usize);
    cuMemUnmap(CUdeviceptr, usize);
    cuMemcpy(CUdeviceptr, CUdeviceptr, usize);
    cuMemcpy2DAsync_v2(*const CUDA_MEMCPY2D, CUstream);
    cuMemcpy2DUnaligned_v2(*const CUDA_MEMCPY2D);
    cuMemcpy2D_v2(*const CUDA_MEMCPY2D);
    cuMemcpy3DAsync_v2(*const CUDA_MEMCPY3D, CUstream);
    cuMemcpy3DPeer(*const CUDA_MEMCPY3D_PEER);
    cuMemcpy3DPeerAsync(*const CUDA_MEMCPY3D_PEER, CUstream);
    cuMemcpy3D_v2(*const CUDA_MEMCPY3D);
    cuMemcpyAsync(CUdeviceptr, CUdeviceptr, usize, CUstream);
    cuMemcpyAtoA_v2(CUarray, usize, CUarray, usize, usize);
    cuMemcpyAtoD_v2(CUdeviceptr, CUarray, usize, usize);
    cuMemcpyAtoHAsync_v2(*mut c_void, CUarray, usize, usize, CUstream);
    cuMemcpyAtoH_v2(*mut c_void, CUarray, usize, usize);
    cuMemcpyDtoA_v2(CUarray, usize, CUdeviceptr, usize);
    cuMemcpyDtoDAsync_v2(CUdeviceptr, CUdeviceptr, usize, CUstream);
    cuMemcpyDtoD_v2(CUdeviceptr, CUdeviceptr, usize);
    cuMemcpyDtoHAsync_v2(*mut c_void, CUdeviceptr, usize, CUstream);
    cuMemcpyDtoH_v2(*mut c_void, CUdeviceptr, usize);
    cuMemcpyHtoAAsync_v2(CUarray, usize, *const c_void, usize, CUstream);
    cuMemcpyHtoA_v2(CUarray, usize, *const c_void, usize);
    cuMemcpyHtoDAsync_v2(CUdeviceptr, *const c_void, usize, CUstream);
    cuMemcpyHtoD_v2(CUdeviceptr, *const c_void, usize);
    cuMemcpyPeer(CUdeviceptr, CUcontext, CUdeviceptr, CUcontext, usize);
    cuMemcpyPeerAsync(CUdeviceptr, CUcontext, CUdeviceptr, CUcontext, usize, CUstream);
    cuMemsetD16Async(CUdeviceptr, c_ushort, usize, CUstream);
    cuMemsetD16_v2(CUdeviceptr, c_ushort, usize);
    cuMemsetD2D16Async(CUdeviceptr, usize, c_ushort, usize, usize, CUstream);
    cuMemsetD2D16_v2(CUdeviceptr, usize, c_ushort, usize, usize);
    cuMemsetD2D32Async(CUdeviceptr, usize, c_uint, usize, usize, CUstream);
    cuMemsetD2D32_v2(CUdeviceptr, usize, c_uint, usize, usize);
    cuMemsetD2D8Async(CUdeviceptr, usize, c_uchar, usize, usize, CUstream);
    cuMemsetD2D8_v2(CUdeviceptr, usize, c_uchar, usize, usize);
    cuMemsetD32Async(CUdeviceptr, c_uint, usize, CUstream);
    cuMemsetD32_v2(CUdeviceptr, c_uint, usize);
    cuMemsetD8Async(CUdeviceptr, c_uchar, usize, CUstream);
    cuMemsetD8_v2(CUdeviceptr, c_uchar, usize);
    cuMipmappedArrayCreate(*mut CUmipmappedArray, *const CUDA_ARRAY3D_DESCRIPTOR, c_uint);
    cuMipmappedArrayDestroy(CUmipmappedArray);
    cuMipmappedArrayGetLevel(*mut CUarray, CUmipmappedArray, c_uint);
    cuMipmappedArrayGetSparseProperties(*mut CUDA_ARRAY_SPARSE_PROPERTIES, CUmipmappedArray);
    cuModuleGetFunction(*mut CUfunction, CUmodule, *const c_char);
    cuModuleGetGlobal_v2(*mut CUdeviceptr, *mut usize, CUmodule, *const c_char);
    cuModuleGetSurfRef(*mut CUsurfref, CUmodule, *const c_char);
    cuModuleGetTexRef(*mut CUtexref, CUmodule, *const c_char);
    cuModuleLoad(*mut CUmodule, *const c_char);
    cuModuleLoadData(*mut CUmodule, *const c_void);
    cuModuleLoadDataEx(*mut CUmodule, *const c_void, c_uint, *mut CUjit_option, *mut *mut c_void);
    cuModuleLoadFatBinary(*mut CUmodule, *const c_void);
    cuModuleUnload(CUmodule);
    cuOccupancyAvailableDynamicSMemPerBlock(*mut usize, CUfunction, c_int, c_int);
    cuOccupancyMaxActiveBlocksPerMultiprocessor(*mut c_int, CUfunction, c_int, usize);
    cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
        *mut c_int, CUfunction, c_int, usize, c_uint
    );
    cuOccupancyMaxPotentialBlockSize(
        *mut c_int, *mut c_int, CUfunction, CUoccupancyB2DSize, usize, c_int
    );
    cuOccupancyMaxPotentialBlockSizeWithFlags(
        *mut c_int, *mut c_int, CUfunction, CUoccupancyB2DSize, usize, c_int, c_uint
    );
    cuParamSetSize(CUfunction, c_uint);
    cuParamSetTexRef(CUfunction, c_int, CUtexref);
    cuParamSetf(CUfunction, c_int, f32);
    cuParamSeti(CUfunction, c_int, c_uint);
    cuParamSetv(CUfunction, c_int, *mut c_void, c_uint);
    cuPointerGetAttribute(*mut c_void, CUpointer_attribute, CUdeviceptr);
    cuPointerGetAttributes(c_uint, *mut CUpointer_attribute, *mut *mut c_void, CUdeviceptr);
    cuPointerSetAttribute(*const c_void, CUpointer_attribute, CUdeviceptr);
    cuProfilerInitialize(*const c_char, *const c_char, CUoutput_mode);
    cuProfilerStart();
    cuProfilerStop();
    cuSignalExternalSemaphoresAsync(
        *const CUexternalSemaphore, *const CUDA_EXTERNAL_SEMAPHORE_SIGNAL_PARAMS, c_uint, CUstream
    );
    cuStreamAddCallback(CUstream, CUstreamCallback, *mut c_void, c_uint);
    cuStreamAttachMemAsync(CUstream, CUdeviceptr, usize, c_uint);
    cuStreamBatchMemOp(CUstream, c_uint, *mut CUstreamBatchMemOpParams, c_uint);
    cuStreamBeginCapture_v2(CUstream, CUstreamCaptureMode);
    cuStreamCopyAttributes(CUstream, CUstream);
    cuStreamCreate(*mut CUstream, c_uint);
    cuStreamCreateWithPriority(*mut CUstream, c_uint, c_int);
    cuStreamDestroy_v2(CUstream);
    cuStreamEndCapture(CUstream, *mut CUgraph);
    cuStreamGetAttribute(CUstream, CUstreamAttrID, *mut CUstreamAttrValue);
    cuStreamGetCaptureInfo(CUstream, *mut CUstreamCaptureStatus, *mut cuuint64_t);
    cuStreamGetCaptureInfo_v2(
        CUstream, *mut CUstreamCaptureStatus, *mut cuuint64_t, *mut CUgraph,
        *mut *const CUgraphNode, *mut usize
    );
    cuStreamGetCtx(CUstream, *mut CUcontext);
    cuStreamGetFlags(CUstream, *mut c_uint);
    cuStreamGetPriority(CUstream, *mut c_int);
    cuStreamIsCapturing(CUstream, *mut CUstreamCaptureStatus);
    cuStreamQuery(CUstream);
    cuStreamSetAttribute(CUstream, CUstreamAttrID, *const CUstreamAttrValue);
    cuStreamSynchronize(CUstream);
    cuStreamUpdateCaptureDependencies(CUstream, *mut CUgraphNode, usize, c_uint);
    cuStreamWaitEvent(CUstream, CUevent, c_uint);
    cuStreamWaitValue32(CUstream, CUdeviceptr, cuuint32_t, c_uint);
    cuStreamWaitValue64(CUstream, CUdeviceptr, cuuint64_t, c_uint);
    cuStreamWriteValue32(CUstream, CUdeviceptr, cuuint32_t, c_uint);
    cuStreamWriteValue64(CUstream, CUdeviceptr, cuuint64_t, c_uint);
    cuSurfObjectCreate(*mut CUsurfObject, *const CUDA_RESOURCE_DESC);
    cuSurfObjectDestroy(CUsurfObject);
    cuSurfObjectGetResourceDesc(*mut CUDA_RESOURCE_DESC, CUsurfObject);
    cuSurfRefGetArray(*mut CUarray, CUsurfref);
    cuSurfRefSetArray(CUsurfref, CUarray, c_uint);
    cuTexObjectCreate(
        *mut CUtexObject, *const CUDA_RESOURCE_DESC, *const CUDA_TEXTURE_DESC,
        *const CUDA_RESOURCE_VIEW_DESC
    );
    cuTexObjectDestroy(CUtexObject);
    cuTexObjectGetResourceDesc(*mut CUDA_RESOURCE_DESC, CUtexObject);
    cuTexObjectGetResourceViewDesc(*mut CUDA_RESOURCE_VIEW_DESC, CUtexObject);
    cuTexObjectGetTextureDesc(*mut CUDA_TEXTURE_DESC, CUtexObject);
    cuTexRefCreate(*mut CUtexref);
    cuTexRefDestroy(CUtexref);
    cuTexRefGetAddressMode(*mut CUaddress_mode, CUtexref, c_int);
    cuTexRefGetAddress_v2(*mut CUdeviceptr, CUtexref);
    cuTexRefGetArray(*mut CUarray, CUtexref);
    cuTexRefGetBorderColor(*mut f32, CUtexref);
    cuTexRefGetFilterMode(*mut CUfilter_mode, CUtexref);
    cuTexRefGetFlags(*mut c_uint, CUtexref);
    cuTexRefGetFormat(*mut CUarray_format, *mut c_int, CUtexref);
    cuTexRefGetMaxAnisotropy(*mut c_int, CUtexref);
    cuTexRefGetMipmapFilterMode(*mut CUfilter_mode, CUtexref);
    cuTexRefGetMipmapLevelBias(*mut f32, CUtexref);
    cuTexRefGetMipmapLevelClamp(*mut f32, *mut f32, CUtexref);
    cuTexRefGetMipmappedArray(*mut CUmipmappedArray, CUtexref);
    cuTexRefSetAddress2D_v3(CUtexref, *const CUDA_ARRAY_DESCRIPTOR, CUdeviceptr, usize);
    cuTexRefSetAddressMode(CUtexref, c_int, CUaddress_mode);
    cuTexRefSetAddress_v2(*mut usize, CUtexref, CUdeviceptr, usize);
    cuTexRefSetArray(CUtexref, CUarray, c_uint);
    cuTexRefSetBorderColor(CUtexref, *mut f32);
    cuTexRefSetFilterMode(CUtexref, CUfilter_mode);
    cuTexRefSetFlags(CUtexref, c_uint);
    cuTexRefSetFormat(CUtexref, CUarray_format, c_int);
    cuTexRefSetMaxAnisotropy(CUtexref, c_uint);
    cuTexRefSetMipmapFilterMode(CUtexref, CUfilter_mode);
    cuTexRefSetMipmapLevelBias(CUtexref, f32);
    cuTexRefSetMipmapLevelClamp(CUtexref, f32, f32);
    cuTexRefSetMipmappedArray(CUtexref, CUmipmappedArray, c_uint);
    cuThreadExchangeStreamCaptureMode(*mut CUstreamCaptureMode);
    cuUserObjectCreate(*mut CUuserObject, *mut c_void, CUhostFn, c_uint, c_uint);
    cuUserObjectRelease(CUuserObject, c_uint);
    cuUserObjectRetain(CUuserObject, c_uint);
    cuWaitExternalSemaphoresAsync(
        *const CUexternalSemaphore, *const CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS, c_uint, CUstream
    );
}
