// One dense layer: y = scale * x @ w + b, then max(y, 0) if `rectify` is set. All row-major.

constexpr unsigned TILE = 16;

// Launch with blocks of TILE x TILE threads: rows along the grid's x, outputs along its y.
extern "C" __global__ void dense(const float *__restrict__ x, const float *__restrict__ w,
                                 const float *__restrict__ b, float *__restrict__ y, unsigned rows,
                                 unsigned inputs, unsigned outputs, float scale, unsigned rectify) {
    __shared__ float x_tile[TILE][TILE], w_tile[TILE][TILE];
    const unsigned across = threadIdx.x, down = threadIdx.y;
    const size_t row = size_t(blockIdx.x) * TILE + down, output = size_t(blockIdx.y) * TILE + across;

    float sum = 0.0f;
    for (size_t first = 0; first < inputs; first += TILE) {
        x_tile[down][across] = row < rows && first + across < inputs ? x[row * inputs + first + across] : 0.0f;
        w_tile[down][across] = output < outputs && first + down < inputs ? w[(first + down) * outputs + output] : 0.0f;
        __syncthreads();
        for (unsigned k = 0; k < TILE; ++k) {
            sum += x_tile[down][k] * w_tile[k][across];
        }
        __syncthreads();
    }

    if (row < rows && output < outputs) {
        const float value = scale * sum + b[output];
        // A comparison, not fmaxf, so that a NaN stays one.
        y[row * outputs + output] = rectify && value < 0.0f ? 0.0f : value;
    }
}
