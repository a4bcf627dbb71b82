// images: cubin fatbin

extern "C" __global__ void store(unsigned* out, unsigned value) {
    *out = value;
}
