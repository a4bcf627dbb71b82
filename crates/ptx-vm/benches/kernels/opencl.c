// Runs one kernel at a time on the first OpenCL platform.
#define CL_TARGET_OPENCL_VERSION 200
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>

static cl_context context;
static cl_command_queue queue;
static cl_program program;
static cl_kernel kernel;
static cl_mem buffers[3];

static void check(cl_int status, const char *call) {
    if (status == CL_SUCCESS) return;
    fprintf(stderr, "%s failed with status %d\n", call, status);
    exit(1);
}
#define CHECK(call) check(call, #call)

void opencl_build(const char *source) {
    cl_platform_id platform;
    cl_device_id device;
    CHECK(clGetPlatformIDs(1, &platform, NULL));
    CHECK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_CPU, 1, &device, NULL));
    context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    queue = clCreateCommandQueueWithProperties(context, device, NULL, NULL);
    program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    CHECK(clBuildProgram(program, 1, &device, "", NULL, NULL));
}

void opencl_bind(const char *name, int n, void *const memory[3], const size_t bytes[3]) {
    cl_int status;
    kernel = clCreateKernel(program, name, &status);
    CHECK(status);
    CHECK(clSetKernelArg(kernel, 0, sizeof n, &n));
    for (int i = 0; i < 3; i++) {
        buffers[i] = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, bytes[i], memory[i], &status);
        CHECK(status);
        CHECK(clSetKernelArg(kernel, i + 1, sizeof(cl_mem), &buffers[i]));
    }
}

void opencl_run(const size_t global[2], const size_t local[2]) {
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 2, NULL, global, local, 0, NULL, NULL));
    CHECK(clFinish(queue));
}

void opencl_read_output(void *to, size_t bytes) {
    CHECK(clEnqueueReadBuffer(queue, buffers[2], CL_TRUE, 0, bytes, to, 0, NULL, NULL));
}
