// nvcc: -arch=compute_90
#include "numeric.cu"
