// nvcc: -arch=compute_90 -lineinfo
#include "parallel.cu"
