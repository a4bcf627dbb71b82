// Kernels that allocate memory as they run.
#include "common.cuh"

__device__ __noinline__ u32 sum_of(const u32 *values, u32 count) {
    volatile u32 sums[2] = {};
    for (u32 i = 0; i < count; i++) sums[i % 2] += values[i];
    return sums[0] + sums[1];
}

// Odd threads allocate a second time, while the first array is in use.
KERNEL triangles(u32 *out) {
    u32 count = threadIdx.x + 1, extra = 0;
    u32 *first = (u32 *)alloca(4 * count);
    for (u32 i = 0; i < count; i++) first[i] = i;
    if (threadIdx.x % 2) {
        u32 *second = (u32 *)alloca(4 * count);
        for (u32 i = 0; i < count; i++) second[i] = 1000;
        extra = sum_of(second, count);
    }
    __syncthreads();
    out[threadIdx.x] = sum_of(first, count) + extra;
}

KERNEL acquire(u32 **blocks, u64 bytes) {
    u32 *block = blocks[threadIdx.x] = (u32 *)malloc(bytes);
    if (block) *block = 7 * threadIdx.x;
}

KERNEL release(u32 **blocks, u32 *out, int reads_after) {
    volatile u32 *block = blocks[threadIdx.x];
    if (out) out[threadIdx.x] = *block;
    free((void *)block);
    if (reads_after) out[threadIdx.x] = *block;
}
