// A dense layer forwards and backwards, the loss, and the optimizer. Each thread makes one element,
// or one row of the loss. All is row-major. A layer's parameters are [inputs + 1, outputs]: its
// weights, and then its bias as the last row.

__device__ unsigned thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

// y = x @ weights + bias, then max(y, 0) if `rectify` is set.
extern "C" __global__ void forward(const float *x, const float *parameters, float *y, unsigned rows,
                                   unsigned inputs, unsigned outputs, bool rectify) {
    const unsigned index = thread_index(), row = index / outputs, output = index % outputs;
    if (row >= rows) return;
    float sum = parameters[inputs * outputs + output];
    for (unsigned input = 0; input < inputs; ++input) {
        sum += x[row * inputs + input] * parameters[input * outputs + output];
    }
    y[index] = rectify && sum < 0.0f ? 0.0f : sum;
}

// The gradient of scale * cross_entropy(softmax(logits), labels) with respect to the logits.
extern "C" __global__ void loss_gradient(const float *logits, const unsigned char *labels, float *dy,
                                         unsigned rows, unsigned classes, float scale) {
    const unsigned row = thread_index();
    if (row >= rows) return;
    logits += row * classes;
    float highest = logits[0], total = 0.0f;
    for (unsigned i = 1; i < classes; ++i) highest = fmaxf(highest, logits[i]);
    for (unsigned i = 0; i < classes; ++i) total += expf(logits[i] - highest);
    for (unsigned i = 0; i < classes; ++i) {
        dy[row * classes + i] = scale * (expf(logits[i] - highest) / total - (i == labels[row]));
    }
}

// The gradient with respect to a layer's parameters, summed over the rows.
extern "C" __global__ void parameter_gradient(const float *x, const float *dy, float *gradient,
                                              unsigned rows, unsigned inputs, unsigned outputs) {
    const unsigned index = thread_index(), input = index / outputs, output = index % outputs;
    if (input > inputs) return;
    float sum = 0.0f;
    if (input == inputs) {
        for (unsigned row = 0; row < rows; ++row) sum += dy[row * outputs + output];
    } else {
        for (unsigned row = 0; row < rows; ++row) sum += x[row * inputs + input] * dy[row * outputs + output];
    }
    gradient[index] = sum;
}

// The gradient with respect to what was rectified to give the layer's input x.
extern "C" __global__ void input_gradient(const float *x, const float *parameters, const float *dy,
                                          float *dx, unsigned rows, unsigned inputs, unsigned outputs) {
    const unsigned index = thread_index(), row = index / inputs, input = index % inputs;
    if (row >= rows) return;
    float sum = 0.0f;
    for (unsigned output = 0; output < outputs; ++output) {
        sum += dy[row * outputs + output] * parameters[input * outputs + output];
    }
    dx[index] = x[index] > 0.0f ? sum : 0.0f;
}

// One step of gradient descent with momentum.
extern "C" __global__ void descend(float *parameters, float *velocity, const float *gradient,
                                   unsigned count, float rate, float momentum) {
    const unsigned index = thread_index();
    if (index >= count) return;
    velocity[index] = momentum * velocity[index] + gradient[index];
    parameters[index] -= rate * velocity[index];
}
