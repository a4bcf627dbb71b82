// The benchmark's kernels. It runs kernels_nvrtc.ptx, which `tests/kernels/nvrtc.py` makes of them.
#define KERNEL extern "C" __global__ void

KERNEL saxpy(int n, const float *x, const float *unused, float *y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = 2.0f * x[i] + y[i];
}

KERNEL matmul(int n, const float *a, const float *b, float *c) {
    int row = blockIdx.y * blockDim.y + threadIdx.y, column = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= n || column >= n) return;
    float sum = 0;
    for (int k = 0; k < n; k++) sum += a[row * n + k] * b[k * n + column];
    c[row * n + column] = sum;
}

KERNEL tiled(int n, const float *a, const float *b, float *c) {
    __shared__ float left[16][16], right[16][16];
    int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x;
    float sum = 0;
    for (int tile = 0; tile < n; tile += 16) {
        left[y][x] = a[row * n + tile + x];
        right[y][x] = b[(tile + y) * n + column];
        __syncthreads();
        for (int k = 0; k < 16; k++) sum += left[y][k] * right[k][x];
        __syncthreads();
    }
    c[row * n + column] = sum;
}

__device__ float widen(float weight) { return weight; }
__device__ float widen(unsigned short bf16) { return __uint_as_float((unsigned)bf16 << 16); }

template <typename Weight> __device__ void product(int n, const Weight *w, const float *x, float *y) {
    int row = (blockIdx.x * blockDim.x + threadIdx.x) / 32, lane = threadIdx.x % 32;
    if (row >= n) return;
    float sum = 0;
    for (int k = lane; k < n; k += 32) sum += widen(w[row * n + k]) * x[k];
    for (int by = 16; by > 0; by /= 2) sum += __shfl_down_sync(0xffffffff, sum, by);
    if (lane == 0) y[row] = sum;
}

KERNEL matvec_f32(int n, const float *w, const float *x, float *y) { product(n, w, x, y); }
KERNEL matvec_bf16(int n, const unsigned short *w, const float *x, float *y) { product(n, w, x, y); }
