// Kernels for what only some launches use: structs, long lists, shared memory and globals.

struct Affine {
    unsigned long long offset;
    unsigned scale;
    unsigned char flip[4];
    unsigned long long mask;
};

extern "C" __global__ void affine(unsigned char x, Affine f, unsigned short y, unsigned long long* out) {
    *out = ((x * f.scale + f.offset + y) ^ f.flip[3]) & f.mask;
}

#define TEN(p) unsigned p##0, unsigned p##1, unsigned p##2, unsigned p##3, unsigned p##4, \
    unsigned p##5, unsigned p##6, unsigned p##7, unsigned p##8, unsigned p##9

extern "C" __global__ void ends(unsigned* out, TEN(a), TEN(b), TEN(c), TEN(d)) {
    out[0] = a0;
    out[1] = b5;
    out[2] = d9;
}

// Passes each thread's number through the far end of dynamic shared memory, then static.
extern "C" __global__ void reverse(unsigned* out, unsigned words) {
    extern __shared__ unsigned dynamic[];
    __shared__ unsigned fixed[256];
    dynamic[words - 1 - threadIdx.x] = threadIdx.x;
    __syncthreads();
    fixed[threadIdx.x] = dynamic[words - blockDim.x + threadIdx.x];
    __syncthreads();
    out[threadIdx.x] = fixed[threadIdx.x ^ 1];
}

__device__ unsigned total = 7;
__constant__ unsigned weights[3];

extern "C" __global__ void accumulate() {
    total += weights[0] * weights[1] + weights[2];
}

extern "C" __global__ void coordinates(unsigned* out) {
    unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    out[block * blockDim.x * blockDim.y * blockDim.z + thread] =
        blockIdx.x * 100000 + blockIdx.y * 10000 + blockIdx.z * 1000
        + threadIdx.x * 100 + threadIdx.y * 10 + threadIdx.z;
}
