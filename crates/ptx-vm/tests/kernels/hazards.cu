// nvcc: -lineinfo
// Mistakes within one launch. Each kernel's last argument chooses its mended twin, and a comment
// marks the lines that a report must name.
#include <cooperative_groups.h>

#include "common.cuh"

KERNEL reverse(int *data, bool mended) {
    __shared__ int staged[256];
    staged[threadIdx.x] = data[threadIdx.x];  // reverse
    if (mended) __syncthreads();
    data[threadIdx.x] = staged[blockDim.x - 1 - threadIdx.x];  // reverse
}

KERNEL turns(int *data, bool mended) {
    __shared__ int tile[256];
    int sum = 0;
    for (u32 turn = 0; turn < blockDim.x / 16; turn++) {
        tile[threadIdx.x] = data[threadIdx.x] + turn;  // turns
        __syncthreads();
        sum += tile[turn];  // turns
        if (mended) __syncthreads();
    }
    data[threadIdx.x] = sum;
}

KERNEL within_warp(int *data, bool mended) {
    __shared__ u8 bytes[256];
    bytes[threadIdx.x] = data[threadIdx.x];  // within_warp
    if (mended) __syncwarp();
    data[threadIdx.x] = bytes[threadIdx.x ^ 1];  // within_warp
}

KERNEL histogram(int *data, bool mended) {
    __shared__ int bins[8];
    if (threadIdx.x < 8) bins[threadIdx.x] = 0;  // histogram
    if (mended) __syncthreads();
    atomicAdd(&bins[data[threadIdx.x] & 7], 1);  // histogram
    __syncthreads();
    if (threadIdx.x < 8) atomicAdd(&data[512 + threadIdx.x], bins[threadIdx.x]);
}

KERNEL neighbours(int *data, bool mended) {
    data[GLOBAL_INDEX] = GLOBAL_INDEX + 1;  // neighbours
    if (mended) cooperative_groups::this_grid().sync();
    data[512 + GLOBAL_INDEX] = data[(GLOBAL_INDEX + blockDim.x) % (gridDim.x * blockDim.x)];  // neighbours
}

KERNEL last_block(int *data, bool mended) {
    if (threadIdx.x != 0) return;
    data[blockIdx.x] = blockIdx.x + 5;  // last_block
    if (mended) __threadfence();
    if (atomicAdd(&data[1023], 1) != gridDim.x - 1) return;
    data[512] = data[0];  // last_block
    data[1023] = 0;
}

KERNEL one_total(int *data, bool mended) {
    data[0] = mended ? 7 : blockIdx.x;  // one_total one_total
}

KERNEL one_flag(int *data, bool mended) {
    __shared__ int flag;
    flag = mended ? 7 : threadIdx.x;  // one_flag one_flag
    __syncthreads();
    data[threadIdx.x] = flag;
}

KERNEL in_place(int *data, bool mended) {
    int first = data[threadIdx.x];  // in_place
    if (blockIdx.x == 0) data[mended ? 512 + threadIdx.x : threadIdx.x] = first + 1;  // in_place
    else atomicAdd(&data[1023], first);
}

KERNEL passed_barrier(int *data, bool mended) {
    if (threadIdx.x >= 48) return;
    if (mended || threadIdx.x < 16) __syncthreads();  // passed_barrier
    data[threadIdx.x] = 1;  // passed_barrier
}

KERNEL other_barrier(int *data, bool mended) {
    if (mended || threadIdx.x < 32) {
        data[threadIdx.x] = 1;
        __syncthreads();  // other_barrier
    }
    data[threadIdx.x] += 2;
    __syncthreads();  // other_barrier
}

KERNEL unwritten(int *data, bool mended) {
    __shared__ int staged[256];
    if (mended || threadIdx.x < 60) staged[threadIdx.x] = data[threadIdx.x];
    __syncthreads();
    data[threadIdx.x] = staged[63 - threadIdx.x];  // unwritten
}
