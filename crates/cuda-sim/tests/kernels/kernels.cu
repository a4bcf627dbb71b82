// images: cubin fatbin
//
// Kernels for the simulator's tests.

extern "C" {

__device__ unsigned counter = 7;

// out[i] = in[i] + amount
__global__ void add(unsigned* out, const unsigned* in, unsigned amount, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = in[i] + amount;
}

// Writes every stride-th element.
__global__ void scatter(unsigned* out, unsigned stride, unsigned value) {
    out[threadIdx.x * stride] = value;
}

__global__ void tally(unsigned* total) { atomicAdd(total, 1); }

__global__ void bump() { counter += 1; }

__global__ void stop() { __trap(); }

// One layer of a classifier: out = in x weights + bias, clamped below at floor.
__global__ void dense(float* out, const float* in, const float* weights, const float* bias,
                      unsigned rows, unsigned inputs, unsigned outputs, float floor) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= rows * outputs) return;
    unsigned row = i / outputs, column = i % outputs;
    float sum = bias[column];
    for (unsigned k = 0; k < inputs; k++) sum += in[row * inputs + k] * weights[k * outputs + column];
    out[i] = fmaxf(sum, floor);
}

// Pixels of 0 to 16 as floats of 0 to 1.
__global__ void normalize(float* out, const unsigned char* in, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = in[i] / 16.0f;
}

}
