// nvcc: -G
#include "language.cu"
