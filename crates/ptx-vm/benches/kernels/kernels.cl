// kernels.cuh in OpenCL C. That has no warps, so each 32 work items reduce through local memory.

kernel void saxpy(int n, global const float *x, global const float *unused, global float *y) {
    int i = get_global_id(0);
    if (i < n) y[i] = 2.0f * x[i] + y[i];
}

kernel void matmul(int n, global const float *a, global const float *b, global float *c) {
    int row = get_global_id(1), column = get_global_id(0);
    if (row >= n || column >= n) return;
    float sum = 0;
    for (int k = 0; k < n; k++) sum += a[row * n + k] * b[k * n + column];
    c[row * n + column] = sum;
}

kernel void tiled(int n, global const float *a, global const float *b, global float *c) {
    local float left[16][16], right[16][16];
    int x = get_local_id(0), y = get_local_id(1), row = get_global_id(1), column = get_global_id(0);
    float sum = 0;
    for (int tile = 0; tile < n; tile += 16) {
        left[y][x] = a[row * n + tile + x];
        right[y][x] = b[(tile + y) * n + column];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < 16; k++) sum += left[y][k] * right[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    c[row * n + column] = sum;
}

#define MATVEC(name, Weight, widened)                                                        \
    kernel void name(int n, global const Weight *w, global const float *x, global float *y) { \
        local float sums[256];                                                               \
        int item = get_local_id(0), row = get_global_id(0) / 32, lane = item % 32;           \
        float sum = 0;                                                                       \
        for (int k = lane; k < n; k += 32) sum += widened * x[k];                            \
        sums[item] = sum;                                                                    \
        barrier(CLK_LOCAL_MEM_FENCE);                                                        \
        if (lane != 0) return;                                                               \
        for (int other = 1; other < 32; other++) sum += sums[item + other];                  \
        y[row] = sum;                                                                        \
    }

MATVEC(matvec_f32, float, w[row * n + k])
MATVEC(matvec_bf16, ushort, as_float((uint)w[row * n + k] << 16))
