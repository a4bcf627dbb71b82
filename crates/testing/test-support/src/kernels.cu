// The GPU twins of the host kernels in kernels.rs.

#define EACH(i, n) \
    for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)

extern "C" __global__ void iota(unsigned* out, unsigned first, unsigned n) {
    EACH(i, n) out[i] = first + i;
}

extern "C" __global__ void add_constant(unsigned* data, unsigned value, unsigned n) {
    EACH(i, n) data[i] += value;
}

extern "C" __global__ void add(const unsigned* a, const unsigned* b, unsigned* c, unsigned n) {
    EACH(i, n) c[i] = a[i] + b[i];
}

extern "C" __global__ void copy(const unsigned* from, unsigned* to, unsigned n) {
    EACH(i, n) to[i] = from[i];
}

extern "C" __global__ void empty() {}

extern "C" __global__ void count_down(unsigned* counter, unsigned char* predicate) {
    EACH(i, 1) {
        unsigned left = *counter > 0 ? *counter - 1 : 0;
        *counter = left;
        *predicate = left > 0;
    }
}

extern "C" __global__ void sum_rows(
    const unsigned* const* table, unsigned* out, unsigned rows, unsigned n
) {
    EACH(i, n) {
        unsigned sum = 0;
#pragma unroll 1
        for (unsigned row = 0; row < rows; ++row) sum += table[row][i];
        out[i] = sum;
    }
}

extern "C" __global__ void fault() {
    __trap();
}
