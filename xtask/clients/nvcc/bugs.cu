// Common bugs, each as a case that has it and one that is mended.

#include <dlfcn.h>

#include "cases.h"

#define TWINS(name) \
    static void name(bool is_mended); \
    CASE(name##_planted) { name(false); } \
    CASE(name##_mended) { name(true); } \
    static void name(bool is_mended)

__global__ void fill(int* values, unsigned count) {
    if (threadIdx.x < count) values[threadIdx.x] = 1;
}

TWINS(missing_wait) {
    int* values = upload({0});
    cudaStream_t first = new_stream(), second = new_stream();
    fill<<<1, 1, 0, first>>>(values, 1);
    if (is_mended) OK(cudaStreamSynchronize(first));
    OK(cudaMemsetAsync(values, 0, 4, second));
}

TWINS(early_read) {
    int *values = upload({5}), *host;
    OK(cudaMallocHost(&host, 4));
    OK(cudaMemcpyAsync(host, values, 4, cudaMemcpyDeviceToHost));
    if (is_mended) OK(cudaStreamSynchronize(0));
    std::printf("%d\n", *host);
}

TWINS(early_refill) {
    int *values = upload({0}), *host;
    OK(cudaMallocHost(&host, 4));
    for (int batch : {1, 2}) {
        if (is_mended) OK(cudaStreamSynchronize(0));
        *host = batch;
        OK(cudaMemcpyAsync(values, host, 4, cudaMemcpyHostToDevice));
    }
}

TWINS(overrun_in_a_pool) {
    auto declare = (int (*)(void*, size_t))dlsym(RTLD_DEFAULT, "cudaSimBlockAllocated");
    int* pool = upload(Ints(32));
    for (int* block : {pool, pool + 16}) declare(block, 16 * sizeof(int));
    fill<<<1, 32>>>(pool, is_mended ? 16 : 17);
}

__global__ void reverse(int* values, bool waits) {
    __shared__ int tile[64];
    tile[threadIdx.x] = values[threadIdx.x];
    if (waits) __syncthreads();
    values[threadIdx.x] = tile[63 - threadIdx.x];
}

TWINS(missing_barrier) { reverse<<<1, 64>>>(upload(Ints(64)), is_mended); }
