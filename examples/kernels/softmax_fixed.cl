// softmax.cl with a correctly rounded exp, and a fixed number of shares however many threads there are.
#include "conformance_math.h"  // conformance lower --header --target opencl > conformance_math.h
#define SHARES 32

__kernel void softmax(__global const float *logits, __global float *out, __local float *shares, uint rows,
                      uint columns) {
    uint own = get_local_id(0), width = get_local_size(0);
    for (uint row = get_group_id(0); row < rows; row += get_num_groups(0)) {
        __global const float *x = logits + row * columns;
        float top = x[0], total = 0.0f;
        for (uint j = 1; j < columns; j++) top = x[j] > top ? x[j] : top;
        for (uint part = own; part < SHARES; part += width) {
            float share = 0.0f;
            for (uint j = part; j < columns; j += SHARES) share += cr_exp(x[j] - top);
            shares[part] = share;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint j = 0; j < SHARES; j++) total += shares[j];
        for (uint j = own; j < columns; j += width) out[row * columns + j] = cr_exp(x[j] - top) / total;
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
