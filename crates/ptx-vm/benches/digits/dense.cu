// A naive dense layer, with one thread for each output.
extern "C" __global__ void dense(const float *x, const float *w, const float *bias, float *y, int rows,
                                 int inputs, int outputs, int relu) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= rows * outputs) return;
    int row = index / outputs, column = index % outputs;
    float sum = bias[column];
    for (int k = 0; k < inputs; k++) sum += x[row * inputs + k] * w[k * outputs + column];
    y[index] = relu ? fmaxf(sum, 0) : sum;
}
