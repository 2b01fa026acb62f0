/* A host in C that asks for a GPU, links two units, and waits through a callback. It needs no headers. */
#include <stdint.h>
#include <stdlib.h>

typedef void *H;
int clGetPlatformIDs(unsigned, H *, unsigned *), clGetDeviceIDs(H, uint64_t, unsigned, H *, unsigned *);
H clCreateContext(H, unsigned, H *, H, H, int *), clCreateCommandQueue(H, H, uint64_t, int *);
H clCreateProgramWithSource(H, unsigned, const char **, size_t *, int *);
int clCompileProgram(H, unsigned, H *, const char *, unsigned, H *, const char **, H, H);
H clLinkProgram(H, unsigned, H *, const char *, unsigned, H *, H, H, int *);
int clCreateKernelsInProgram(H, unsigned, H *, unsigned *), clSetKernelArg(H, unsigned, size_t, const void *);
H clCreateBuffer(H, uint64_t, size_t, void *, int *);
int clEnqueueNDRangeKernel(H, H, unsigned, size_t *, size_t *, size_t *, unsigned, H *, H *);
int clEnqueueTask(H, H, unsigned, H *, H *), clSetEventCallback(H, int, void (*)(H, int, H), H);
int clEnqueueReadBuffer(H, H, unsigned, size_t, size_t, void *, unsigned, H *, H *), clReleaseKernel(H);

static _Atomic int is_done;

static void on_done(H event, int status, H kernel) {
    clReleaseKernel(kernel);
    is_done = 1;
}

int main(int count, char **words) {
    H platform, device, kernel, event;
    if (clGetPlatformIDs(1, &platform, NULL) || clGetDeviceIDs(platform, 4, 1, &device, NULL)) return 2;
    H context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    H queue = clCreateCommandQueue(context, device, 0, NULL);
    const char *first[] = {"#include \"step.h\"\n", "kernel void bump(global int *x, int by) { x[get_global_id(0)] += thrice(by); }!"};
    const char *second = "int thrice(int x) { return 3 * x; }", *header = "int thrice(int);", *name = "step.h";
    size_t lengths[] = {0, __builtin_strlen(first[1]) - 1}, threads = 4;
    H units[] = {clCreateProgramWithSource(context, 2, first, lengths, NULL), clCreateProgramWithSource(context, 1, &second, NULL, NULL)};
    H included = clCreateProgramWithSource(context, 1, &header, NULL, NULL);
    if (clCompileProgram(units[0], 0, NULL, NULL, 1, &included, &name, NULL, NULL)) return 3;
    if (clCompileProgram(units[1], 0, NULL, "", 0, NULL, NULL, NULL, NULL)) return 3;
    if (clCreateKernelsInProgram(clLinkProgram(context, 0, NULL, NULL, 2, units, NULL, NULL, NULL), 1, &kernel, NULL)) return 4;
    int values[] = {1, 2, 3, 4}, by = atoi(words[1]);
    H buffer = clCreateBuffer(context, 1 << 5, sizeof values, values, NULL);
    if (!clEnqueueTask(queue, kernel, 0, NULL, NULL)) return 5; /* its arguments are not set */
    clSetKernelArg(kernel, 0, sizeof buffer, &buffer);
    clSetKernelArg(kernel, 1, sizeof by, &by);
    clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &threads, NULL, 0, NULL, NULL);
    clEnqueueTask(queue, kernel, 0, NULL, &event);
    clSetEventCallback(event, 0, on_done, kernel);
    while (!is_done) {}
    if (!clEnqueueReadBuffer(queue, buffer, 1, 4, sizeof values, values, 0, NULL, NULL)) return 6; /* too far */
    clEnqueueReadBuffer(queue, buffer, 1, 0, sizeof values, values, 0, NULL, NULL);
    return values[0] != 1 + 6 * by;
}
