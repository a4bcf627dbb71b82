//! The functions that take the same arguments as one of the driver's.

use super::call::driver;

/// Each passes on eight words, as many as the longest takes. Those that the caller did not set are
/// whatever was in the registers and on the stack, and the driver's function does not look at them.
macro_rules! forward {
    ($($needs:ident $name:ident = $target:ident;)*) => {
        functions! {$(
            $needs fn $name(a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64, h: u64) {
                driver(stringify!($target), &[a, b, c, d, e, f, g, h])
            }
        )*}
    };
}

forward! {
    Nothing cudaDriverGetVersion = cuDriverGetVersion;

    Driver cudaDeviceGetAttribute = cuDeviceGetAttribute;
    Driver cudaDeviceCanAccessPeer = cuDeviceCanAccessPeer;
    Driver cudaDeviceGetPCIBusId = cuDeviceGetPCIBusId;
    Driver cudaDeviceGetByPCIBusId = cuDeviceGetByPCIBusId;
    Driver cudaDeviceGetP2PAttribute = cuDeviceGetP2PAttribute;
    Driver cudaDeviceGetDefaultMemPool = cuDeviceGetDefaultMemPool;
    Driver cudaDeviceGetMemPool = cuDeviceGetMemPool;
    Driver cudaDeviceSetMemPool = cuDeviceSetMemPool;
    Driver cudaDeviceGraphMemTrim = cuDeviceGraphMemTrim;
    Driver cudaDeviceGetGraphMemAttribute = cuDeviceGetGraphMemAttribute;
    Driver cudaDeviceSetGraphMemAttribute = cuDeviceSetGraphMemAttribute;
    Driver cudaThreadExchangeStreamCaptureMode = cuThreadExchangeStreamCaptureMode;

    Context cudaDeviceSynchronize = cuCtxSynchronize;
    Context cudaThreadSynchronize_12 = cuCtxSynchronize;
    Context cudaGetDeviceFlags = cuCtxGetFlags;
    Context cudaDeviceGetLimit = cuCtxGetLimit;
    Context cudaDeviceSetLimit = cuCtxSetLimit;
    Context cudaDeviceGetCacheConfig = cuCtxGetCacheConfig;
    Context cudaDeviceSetCacheConfig = cuCtxSetCacheConfig;
    Context cudaDeviceGetSharedMemConfig = cuCtxGetSharedMemConfig;
    Context cudaDeviceSetSharedMemConfig = cuCtxSetSharedMemConfig;
    Context cudaDeviceGetStreamPriorityRange = cuCtxGetStreamPriorityRange;
    Context cudaProfilerStart = cuProfilerStart;
    Context cudaProfilerStop = cuProfilerStop;

    Context cudaStreamCreateWithFlags = cuStreamCreate;
    Context cudaStreamCreateWithPriority = cuStreamCreateWithPriority;
    Context cudaStreamDestroy = cuStreamDestroy_v2;
    Context cudaStreamQuery = cuStreamQuery;
    Context cudaStreamSynchronize = cuStreamSynchronize;
    Context cudaStreamWaitEvent = cuStreamWaitEvent;
    Context cudaStreamAddCallback = cuStreamAddCallback;
    Context cudaStreamGetFlags = cuStreamGetFlags;
    Context cudaStreamGetPriority = cuStreamGetPriority;
    Context cudaStreamGetId = cuStreamGetId;
    Context cudaStreamGetDevice = cuStreamGetDevice;
    Context cudaStreamAttachMemAsync = cuStreamAttachMemAsync;
    Context cudaLaunchHostFunc = cuLaunchHostFunc;

    Context cudaEventCreateWithFlags = cuEventCreate;
    Context cudaEventDestroy = cuEventDestroy_v2;
    Context cudaEventRecord = cuEventRecord;
    Context cudaEventRecordWithFlags = cuEventRecordWithFlags;
    Context cudaEventQuery = cuEventQuery;
    Context cudaEventSynchronize = cuEventSynchronize;
    Context cudaEventElapsedTime = cuEventElapsedTime_v2;
    Context cudaEventElapsedTime_v2_12 = cuEventElapsedTime_v2;

    Context cudaMemGetInfo = cuMemGetInfo_v2;
    Context cudaFree = cuMemFree_v2;
    Context cudaFreeHost = cuMemFreeHost;
    Context cudaHostRegister = cuMemHostRegister_v2;
    Context cudaHostUnregister = cuMemHostUnregister;
    Context cudaHostGetDevicePointer = cuMemHostGetDevicePointer_v2;
    Context cudaHostGetFlags = cuMemHostGetFlags;
    Context cudaMallocAsync = cuMemAllocAsync;
    Context cudaMallocFromPoolAsync = cuMemAllocFromPoolAsync;
    Context cudaFreeAsync = cuMemFreeAsync;
    Context cudaMemPoolCreate = cuMemPoolCreate;
    Context cudaMemPoolDestroy = cuMemPoolDestroy;
    Context cudaMemPoolGetAttribute = cuMemPoolGetAttribute;
    Context cudaMemPoolSetAttribute = cuMemPoolSetAttribute;
    Context cudaMemPoolGetAccess = cuMemPoolGetAccess;
    Context cudaMemPoolSetAccess = cuMemPoolSetAccess;
    Context cudaMemPoolTrimTo = cuMemPoolTrimTo;
    Context cudaMemRangeGetAttribute = cuMemRangeGetAttribute;
    Context cudaMemAdvise = cuMemAdvise_v2;
    Context cudaMemAdvise_12 = cuMemAdvise;
    Context cudaMemAdvise_v2_12 = cuMemAdvise_v2;
    Context cudaMemPrefetchAsync = cuMemPrefetchAsync_v2;
    Context cudaMemPrefetchAsync_12 = cuMemPrefetchAsync;
    Context cudaMemPrefetchAsync_v2_12 = cuMemPrefetchAsync_v2;

    Context cudaLibraryLoadData = cuLibraryLoadData;
    Context cudaLibraryLoadFromFile = cuLibraryLoadFromFile;
    Context cudaLibraryUnload = cuLibraryUnload;
    Context cudaLibraryGetKernel = cuLibraryGetKernel;
    Context cudaLibraryGetKernelCount = cuLibraryGetKernelCount;
    Context cudaLibraryEnumerateKernels = cuLibraryEnumerateKernels;
    Context cudaLibraryGetGlobal = cuLibraryGetGlobal;
    Context cudaLibraryGetManaged = cuLibraryGetManaged;

    Context cudaStreamBeginCapture = cuStreamBeginCapture_v2;
    Context cudaStreamBeginCaptureToGraph = cuStreamBeginCaptureToGraph;
    Context cudaStreamEndCapture = cuStreamEndCapture;
    Context cudaStreamIsCapturing = cuStreamIsCapturing;
    Context cudaStreamGetCaptureInfo = cuStreamGetCaptureInfo_v3;
    Context cudaStreamGetCaptureInfo_12 = cuStreamGetCaptureInfo;
    Context cudaStreamGetCaptureInfo_v2_12 = cuStreamGetCaptureInfo_v2;
    Context cudaStreamGetCaptureInfo_v3_12 = cuStreamGetCaptureInfo_v3;
    Context cudaStreamUpdateCaptureDependencies = cuStreamUpdateCaptureDependencies_v2;
    Context cudaStreamUpdateCaptureDependencies_12 = cuStreamUpdateCaptureDependencies;
    Context cudaStreamUpdateCaptureDependencies_v2_12 = cuStreamUpdateCaptureDependencies_v2;

    Context cudaGraphCreate = cuGraphCreate;
    Context cudaGraphClone = cuGraphClone;
    Context cudaGraphDestroy = cuGraphDestroy;
    Context cudaGraphDestroyNode = cuGraphDestroyNode;
    Context cudaGraphDebugDotPrint = cuGraphDebugDotPrint;
    Context cudaGraphGetNodes = cuGraphGetNodes;
    Context cudaGraphGetRootNodes = cuGraphGetRootNodes;
    Context cudaGraphNodeGetType = cuGraphNodeGetType;
    Context cudaGraphNodeFindInClone = cuGraphNodeFindInClone;
    Context cudaGraphAddEmptyNode = cuGraphAddEmptyNode;
    Context cudaGraphAddHostNode = cuGraphAddHostNode;
    Context cudaGraphAddChildGraphNode = cuGraphAddChildGraphNode;
    Context cudaGraphAddEventRecordNode = cuGraphAddEventRecordNode;
    Context cudaGraphAddEventWaitNode = cuGraphAddEventWaitNode;
    Context cudaGraphAddMemAllocNode = cuGraphAddMemAllocNode;
    Context cudaGraphAddMemFreeNode = cuGraphAddMemFreeNode;
    Context cudaGraphAddDependencies = cuGraphAddDependencies_v2;
    Context cudaGraphAddDependencies_12 = cuGraphAddDependencies;
    Context cudaGraphAddDependencies_v2_12 = cuGraphAddDependencies_v2;
    Context cudaGraphRemoveDependencies = cuGraphRemoveDependencies_v2;
    Context cudaGraphRemoveDependencies_12 = cuGraphRemoveDependencies;
    Context cudaGraphRemoveDependencies_v2_12 = cuGraphRemoveDependencies_v2;
    Context cudaGraphGetEdges = cuGraphGetEdges_v2;
    Context cudaGraphGetEdges_12 = cuGraphGetEdges;
    Context cudaGraphGetEdges_v2_12 = cuGraphGetEdges_v2;
    Context cudaGraphNodeGetDependencies = cuGraphNodeGetDependencies_v2;
    Context cudaGraphNodeGetDependencies_12 = cuGraphNodeGetDependencies;
    Context cudaGraphNodeGetDependencies_v2_12 = cuGraphNodeGetDependencies_v2;
    Context cudaGraphNodeGetDependentNodes = cuGraphNodeGetDependentNodes_v2;
    Context cudaGraphNodeGetDependentNodes_12 = cuGraphNodeGetDependentNodes;
    Context cudaGraphNodeGetDependentNodes_v2_12 = cuGraphNodeGetDependentNodes_v2;
    Context cudaGraphChildGraphNodeGetGraph = cuGraphChildGraphNodeGetGraph;
    Context cudaGraphHostNodeGetParams = cuGraphHostNodeGetParams;
    Context cudaGraphHostNodeSetParams = cuGraphHostNodeSetParams;
    Context cudaGraphMemsetNodeGetParams = cuGraphMemsetNodeGetParams;
    Context cudaGraphMemsetNodeSetParams = cuGraphMemsetNodeSetParams;
    Context cudaGraphMemAllocNodeGetParams = cuGraphMemAllocNodeGetParams;
    Context cudaGraphMemFreeNodeGetParams = cuGraphMemFreeNodeGetParams;
    Context cudaGraphEventRecordNodeGetEvent = cuGraphEventRecordNodeGetEvent;
    Context cudaGraphEventRecordNodeSetEvent = cuGraphEventRecordNodeSetEvent;
    Context cudaGraphEventWaitNodeGetEvent = cuGraphEventWaitNodeGetEvent;
    Context cudaGraphEventWaitNodeSetEvent = cuGraphEventWaitNodeSetEvent;
    Context cudaGraphKernelNodeSetAttribute = cuGraphKernelNodeSetAttribute;

    Context cudaGraphInstantiate = cuGraphInstantiateWithFlags;
    Context cudaGraphInstantiateWithFlags = cuGraphInstantiateWithFlags;
    Context cudaGraphInstantiateWithParams = cuGraphInstantiateWithParams;
    Context cudaGraphUpload = cuGraphUpload;
    Context cudaGraphLaunch = cuGraphLaunch;
    Context cudaGraphExecDestroy = cuGraphExecDestroy;
    Context cudaGraphExecGetFlags = cuGraphExecGetFlags;
    Context cudaGraphExecUpdate = cuGraphExecUpdate_v2;
    Context cudaGraphExecHostNodeSetParams = cuGraphExecHostNodeSetParams;
    Context cudaGraphExecChildGraphNodeSetParams = cuGraphExecChildGraphNodeSetParams;
    Context cudaGraphExecEventRecordNodeSetEvent = cuGraphExecEventRecordNodeSetEvent;
    Context cudaGraphExecEventWaitNodeSetEvent = cuGraphExecEventWaitNodeSetEvent;
    Context cudaGraphNodeGetEnabled = cuGraphNodeGetEnabled;
    Context cudaGraphNodeSetEnabled = cuGraphNodeSetEnabled;
}
