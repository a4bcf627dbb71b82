// The runtime API as programs with kernels use it.

#include <cooperative_groups.h>

#include <thread>

#include "cases.h"

struct Affine {
    char tag;
    double scale;
    int offset;
};

__constant__ int weights[4];
__device__ int total = 5;
__managed__ int shared_count = 7;

__global__ void add(int* values, int amount) { values[blockIdx.x * blockDim.x + threadIdx.x] += amount; }

template <typename T>
__global__ void transform(T* values, Affine how) {
    values[threadIdx.x] = values[threadIdx.x] * how.scale + how.offset + how.tag;
}

__global__ void reverse(int* values) {
    extern __shared__ int tile[];
    tile[threadIdx.x] = values[threadIdx.x];
    __syncthreads();
    values[threadIdx.x] = tile[blockDim.x - 1 - threadIdx.x];
}

__global__ void weigh() { atomicAdd(&total, weights[threadIdx.x]); }

__global__ void count_up() { shared_count += 1; }

__global__ void rotate(int* values) {
    int next = values[(blockIdx.x + 1) % gridDim.x];
    cooperative_groups::this_grid().sync();
    values[blockIdx.x] = next;
}

__global__ void stop() { __trap(); }

CASE(launches) {
    int* values = upload({1, 2, 3, 4});
    add<<<2, 2>>>(values, 10);
    transform<<<1, 4>>>(values, Affine{1, 2.0, 3});
    reverse<<<1, 4, 4 * sizeof(int)>>>(values);
    OK(cudaGetLastError());
    EXPECT(download(values, 4) == Ints({32, 30, 28, 26}));

    int amount = 100;
    void* arguments[] = {&values, &amount};
    OK(cudaLaunchKernel(add, 1, 1, arguments, 0, 0));
    cudaLaunchConfig_t config = {2, 1};
    OK(cudaLaunchKernelEx(&config, add, values, 1000));
    OK(cudaLaunchCooperativeKernel(rotate, 4, 1, arguments));
    EXPECT(download(values, 4) == Ints({1030, 28, 26, 1132}));
    add<<<1, 1>>>(values, 1);
    OK(cudaFree(values));
}

CASE(functions) {
    cudaFuncAttributes attributes;
    OK(cudaFuncSetAttribute(reverse, cudaFuncAttributeMaxDynamicSharedMemorySize, 60000));
    OK(cudaFuncGetAttributes(&attributes, reverse));
    EXPECT(attributes.maxDynamicSharedSizeBytes == 60000 && attributes.maxThreadsPerBlock == 1024);
    EXPECT(attributes.ptxVersion == 75 && attributes.binaryVersion == 90);
    int blocks, threads;
    OK(cudaOccupancyMaxPotentialBlockSize(&blocks, &threads, add));
    EXPECT(blocks > 0 && threads == 1024);
    FAILS(cudaErrorInvalidDeviceFunction, cudaFuncGetAttributes(&attributes, (void*)std::puts));
}

CASE(symbols) {
    int values[] = {1, 2, 3, 4}, sum;
    OK(cudaMemcpyToSymbol(weights, values, sizeof values));
    OK(cudaMemcpyToSymbolAsync(weights, values, sizeof(int), 3 * sizeof(int)));
    weigh<<<1, 4>>>();
    OK(cudaMemcpyFromSymbol(&sum, total, sizeof sum));
    EXPECT(sum == 12);
    size_t bytes;
    int* address;
    OK(cudaGetSymbolSize(&bytes, weights));
    OK(cudaGetSymbolAddress((void**)&address, total));
    EXPECT(bytes == sizeof values && download(address, 1)[0] == 12);
    FAILS(cudaErrorInvalidValue, cudaMemcpyToSymbol(weights, values, sizeof values, 4));
    FAILS(cudaErrorInvalidSymbol, cudaMemcpyToSymbol(sum, values, 4));
}

CASE(managed_memory) {
    shared_count += 1;
    int* values;
    OK(cudaMallocManaged(&values, 2 * sizeof(int)));
    values[0] = values[1] = 1;
    OK(cudaMemPrefetchAsync(values, 2 * sizeof(int), {cudaMemLocationTypeDevice, 0}, 0));
    add<<<1, 2>>>(values, 2);
    count_up<<<1, 1>>>();
    OK(cudaDeviceSynchronize());
    EXPECT(values[1] == 3 && shared_count == 9);
}

CASE(streams_and_events) {
    cudaStream_t first = new_stream(), second = new_stream();
    cudaEvent_t start, end;
    OK(cudaEventCreate(&start));
    OK(cudaEventCreate(&end));
    int *values, *host;
    OK(cudaMallocHost(&host, sizeof(int)));
    OK(cudaMallocAsync(&values, sizeof(int), first));
    OK(cudaMemsetAsync(values, 1, sizeof(int), first));
    OK(cudaEventRecord(start, first));
    OK(cudaStreamWaitEvent(second, start));
    add<<<1, 1, 0, second>>>(values, 2);
    OK(cudaMemcpyAsync(host, values, sizeof(int), cudaMemcpyDefault, second));
    OK(cudaFreeAsync(values, second));
    OK(cudaLaunchHostFunc(second, [](void* host) { *(int*)host += 1; }, host));
    OK(cudaEventRecord(end, second));
    while (cudaEventQuery(end) == cudaErrorNotReady) {}
    OK(cudaGetLastError());
    float milliseconds = -1;
    OK(cudaEventElapsedTime(&milliseconds, start, end));
    EXPECT(*host == 0x01010104 && milliseconds >= 0);
}

CASE(default_streams) {
    int* values = upload({0});
    cudaStreamCaptureStatus status;
    OK(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeRelaxed));
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
    add<<<1, 1>>>(values, 1);
    OK(cudaStreamIsCapturing(0, &status));
    EXPECT(status == cudaStreamCaptureStatusActive);
#else
    FAILS(cudaErrorStreamCaptureImplicit, cudaStreamIsCapturing(0, &status));
#endif
    cudaGraph_t graph;
    OK(cudaStreamEndCapture(cudaStreamPerThread, &graph));
    EXPECT(download(values, 1)[0] == 0);
}

CASE(captured_graphs) {
    int* values = upload({1, 2});
    cudaStream_t stream = new_stream();
    cudaGraph_t graphs[2];
    for (int index : {0, 1}) {
        OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
        add<<<1, 2, 0, stream>>>(values, index ? 100 : 10);
        reverse<<<1, 2, 8, stream>>>(values);
        OK(cudaStreamEndCapture(stream, &graphs[index]));
    }
    cudaGraphExec_t executable;
    cudaGraphExecUpdateResultInfo update;
    OK(cudaGraphInstantiate(&executable, graphs[0]));
    OK(cudaGraphLaunch(executable, stream));
    OK(cudaGraphExecUpdate(executable, graphs[1], &update));
    OK(cudaGraphLaunch(executable, stream));
    OK(cudaStreamSynchronize(stream));
    EXPECT(download(values, 2) == Ints({111, 112}));
}

CASE(built_graphs) {
    int *values = upload({1, 2}), amount = 3, result[2];
    void* arguments[] = {&values, &amount};
    cudaMemsetParams fill = {values, 0, 7, 4, 2, 1};
    cudaKernelNodeParams kernel = {(void*)add, 1, 2, 0, arguments}, kernel_again;
    cudaMemcpy3DParms copy;
    cudaGraph_t graph;
    cudaGraphNode_t nodes[3];
    OK(cudaGraphCreate(&graph, 0));
    OK(cudaGraphAddMemsetNode(&nodes[0], graph, nullptr, 0, &fill));
    OK(cudaGraphAddKernelNode(&nodes[1], graph, nodes, 1, &kernel));
    OK(cudaGraphAddMemcpyNode1D(&nodes[2], graph, nullptr, 0, result, values, 8, cudaMemcpyDeviceToHost));
    OK(cudaGraphAddDependencies(graph, &nodes[1], &nodes[2], nullptr, 1));
    OK(cudaGraphKernelNodeGetParams(nodes[1], &kernel_again));
    OK(cudaGraphMemcpyNodeGetParams(nodes[2], &copy));
    EXPECT(kernel_again.func == (void*)add && copy.dstPtr.ptr == result && copy.kind == cudaMemcpyDeviceToHost);

    cudaGraphExec_t executable;
    OK(cudaGraphInstantiate(&executable, graph));
    for (amount = 3; amount < 5; amount++) {
        OK(cudaGraphExecKernelNodeSetParams(executable, nodes[1], &kernel));
        OK(cudaGraphLaunch(executable, 0));
        OK(cudaStreamSynchronize(0));
        EXPECT(result[1] == 7 + amount);
    }
}

CASE(two_devices) {
    int *values[2], device;
    for (int index : {0, 1}) {
        OK(cudaSetDevice(index));
        values[index] = upload({index});
        OK(cudaMemcpyToSymbol(total, &index, sizeof index));
    }
    add<<<1, 1>>>(values[1], 10);
    OK(cudaMemcpyPeer(values[0], 0, values[1], 1, sizeof(int)));
    OK(cudaDeviceEnablePeerAccess(0, 0));
    add<<<1, 1>>>(values[0], 100);
    EXPECT(download(values[0], 1)[0] == 111);
    // Another thread starts on the first device, which has its own variables.
    std::thread([&] { OK(cudaMemcpyFromSymbol(&device, total, sizeof device)); }).join();
    EXPECT(device == 0);
    OK(cudaGetDevice(&device));
    EXPECT(device == 1);
}

CASE(errors_and_reset) {
    int* values = upload({1});
    add<<<1, 2000>>>(values, 1);
    FAILS(cudaErrorInvalidConfiguration, cudaPeekAtLastError());
    FAILS(cudaErrorInvalidConfiguration, cudaGetLastError());
    OK(cudaGetLastError());
    add<<<1, 1>>>(values, 1);
    OK(cudaDeviceReset());

    values = upload({1});
    add<<<1, 1>>>(values, 1);
    EXPECT(download(values, 1)[0] == 2);
    stop<<<1, 1>>>();
    FAILS(cudaErrorLaunchFailure, cudaDeviceSynchronize());
    FAILS(cudaErrorLaunchFailure, cudaMalloc(&values, 4));
}
