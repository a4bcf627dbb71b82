// The runtime API without kernels, built against the headers of each release.

#include <cstring>

#include "cases.h"

CASE(properties) {
    int count, version;
    OK(cudaGetDeviceCount(&count));
    OK(cudaRuntimeGetVersion(&version));
    EXPECT(count == 2 && version / 1000 == CUDART_VERSION / 1000);
    struct {
        cudaDeviceProp it;
        int after = 7;
    } properties;
    const cudaDeviceProp& it = properties.it;
    OK(cudaGetDeviceProperties(&properties.it, 1));
    EXPECT(std::strstr(it.name, "cuda-sim") && it.totalGlobalMem == 4ull << 30 && properties.after == 7);
    EXPECT(it.major == 9 && it.warpSize == 32 && it.maxThreadsDim[2] == 64 && it.maxGridSize[1] == 65535);
    EXPECT(it.sharedMemPerBlock == 48 << 10 && it.multiProcessorCount == 4 && it.memoryPoolsSupported);
    FAILS(cudaErrorInvalidDevice, cudaGetDeviceProperties(&properties.it, 2));
    FAILS(cudaErrorInvalidDevice, cudaSetDevice(-1));
}

CASE(pointers) {
    void *device, *pinned, *managed, *nothing = &device;
    OK(cudaMalloc(&nothing, 0));
    EXPECT(!nothing);
    OK(cudaMalloc(&device, 8));
    OK(cudaMallocHost(&pinned, 8));
    OK(cudaMallocManaged(&managed, 8));
#if CUDART_VERSION < 13000
    OK(cudaMemPrefetchAsync(managed, 8, 0, 0));
#endif
    // In the order of cudaMemoryType.
    int type = 0;
    for (void* pointer : {(void*)&type, pinned, device, managed}) {
        cudaPointerAttributes attributes;
        OK(cudaPointerGetAttributes(&attributes, pointer));
        EXPECT(attributes.type == type++);
    }
    OK(cudaFreeHost(pinned));
    for (void* pointer : {nothing, device, managed}) OK(cudaFree(pointer));
}

CASE(pitched_memory) {
    int host[2][2][3] = {{{1, 2, 3}, {4, 5, 6}}, {{7, 8, 9}, {10, 11, 12}}}, column[4];
    cudaMemcpy3DParms copy = {};
    copy.extent = make_cudaExtent(12, 2, 2);
    copy.srcPtr = make_cudaPitchedPtr(host, 12, 3, 2);
    copy.kind = cudaMemcpyHostToDevice;
    OK(cudaMalloc3D(&copy.dstPtr, copy.extent));
    OK(cudaMemcpy3D(&copy));
    OK(cudaMemset3D(copy.dstPtr, 0, make_cudaExtent(8, 1, 2)));
    int* second = (int*)copy.dstPtr.ptr + 1;
    OK(cudaMemcpy2D(column, 4, second, copy.dstPtr.pitch, 4, 4, cudaMemcpyDeviceToHost));
    EXPECT(Ints(column, column + 4) == Ints({0, 5, 0, 11}));
    FAILS(cudaErrorInvalidPitchValue, cudaMemcpy2D(column, 2, second, 4, 4, 2, cudaMemcpyDefault));
}

CASE(errors) {
    void* memory;
    cudaArray_t array;
    FAILS(cudaErrorMemoryAllocation, cudaMalloc(&memory, 1ull << 40));
    FAILS(cudaErrorInvalidMemcpyDirection, cudaMemcpy(&array, &memory, 1, cudaMemcpyKind(7)));
    FAILS(cudaErrorNotSupported, cudaMallocArray(&array, nullptr, 1));
    FAILS(cudaErrorNotSupported, cudaGetLastError());
    EXPECT(cudaGetErrorName(cudaErrorMemoryAllocation) == std::string("cudaErrorMemoryAllocation"));
    EXPECT(cudaGetErrorString(cudaErrorMemoryAllocation) == std::string("out of memory"));
}

CASE(captures) {
    int* values = upload({1});
    cudaStream_t stream = new_stream();
    cudaStreamCaptureStatus status;
    cudaGraph_t graph, ended;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (int value : {1, 2}) OK(cudaMemsetAsync(values, value, 4, stream));
    OK(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph));
    OK(cudaStreamEndCapture(stream, &ended));
    size_t edges = 0;
#if CUDART_VERSION < 13000
    OK(cudaGraphGetEdges(graph, nullptr, nullptr, &edges));
#else
    OK(cudaGraphGetEdges(graph, nullptr, nullptr, nullptr, &edges));
#endif
    EXPECT(status == cudaStreamCaptureStatusActive && graph == ended && edges == 1);
}
