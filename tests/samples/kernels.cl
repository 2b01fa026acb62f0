#ifndef OFFSET
#define OFFSET 0
#endif
__kernel void add(__global const float *a, __global const float *restrict b, __global float *out, int n) {
    int i = get_global_id(0);
    if (i < n) out[i + OFFSET] = a[i] + b[i];
}
__kernel void tree(__global const float *x, __global float *sums, __local float *part) {
    uint own = get_local_id(0);
    part[own] = x[get_global_id(0)];
    for (uint step = get_local_size(0) / 2; step; step /= 2) {
#ifndef RACY
        barrier(CLK_LOCAL_MEM_FENCE);
#endif
        if (own < step) part[own] += part[own + step];
    }
    if (own == 0) sums[get_group_id(0)] = part[0];
}
__kernel void wave(__global const float *x, __global float *out) {
    out[get_global_id(0)] = sin(x[get_global_id(0)]);
}
