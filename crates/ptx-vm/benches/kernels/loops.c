// The kernels' work as plain loops. The tiled product's baseline is `matmul`.
#include <string.h>

void saxpy(int n, const float *x, const float *unused, float *y) {
    for (int i = 0; i < n; i++) y[i] = 2.0f * x[i] + y[i];
}

void matmul(int n, const float *a, const float *b, float *c) {
    for (int row = 0; row < n; row++)
        for (int column = 0; column < n; column++) {
            float sum = 0;
            for (int k = 0; k < n; k++) sum += a[row * n + k] * b[k * n + column];
            c[row * n + column] = sum;
        }
}

void matvec_f32(int n, const float *w, const float *x, float *y) {
    for (int row = 0; row < n; row++) {
        float sum = 0;
        for (int k = 0; k < n; k++) sum += w[row * n + k] * x[k];
        y[row] = sum;
    }
}

void matvec_bf16(int n, const unsigned short *w, const float *x, float *y) {
    for (int row = 0; row < n; row++) {
        float sum = 0;
        for (int k = 0; k < n; k++) {
            unsigned bits = (unsigned)w[row * n + k] << 16;
            float weight;
            memcpy(&weight, &bits, sizeof weight);
            sum += weight * x[k];
        }
        y[row] = sum;
    }
}
