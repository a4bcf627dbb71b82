// nvcc: -G
#include "parallel.cu"
