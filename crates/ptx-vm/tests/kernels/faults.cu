// Kernels that go wrong, and kernels that the interpreter cannot run.
#include "common.cuh"

KERNEL fill(int *out) { out[GLOBAL_INDEX] = 1; }

KERNEL shared_overrun(int *out, int by) {
    extern __shared__ int values[];
    values[threadIdx.x + by] = 1;
    __syncthreads();
    *out = values[0];
}

KERNEL trap_in(u32 thread) {
    if (GLOBAL_INDEX == thread) __trap();
}

KERNEL crossed_barriers() {
    if (threadIdx.x < 32) asm volatile("bar.sync 1;");
    else asm volatile("bar.sync 2;");
}

KERNEL shuffle_with(u32 members, int *out) { *out = __shfl_sync(members, 1, 0); }

KERNEL endless(volatile int *flag) {
    while (*flag == 0) {}
}

__device__ __noinline__ void descend(volatile int *depth) {
    if (*depth >= 0) descend(depth);
    *depth = 1;
}

KERNEL bottomless(int *depth) { descend(depth); }

KERNEL call_pointer(void (*function)()) { function(); }

__device__ __noinline__ float sample(cudaTextureObject_t texture) { return tex2D<float>(texture, 0, 0); }

KERNEL textured(cudaTextureObject_t texture, float *out) { *out = sample(texture); }

KERNEL external(void **out) { *out = __nv_aligned_device_malloc(8, 64); }
