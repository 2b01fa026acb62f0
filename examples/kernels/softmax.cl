// Softmax of each row. A group takes a row at a time, and each of its threads sums a share of it.
__kernel void softmax(__global const float *logits, __global float *out, __local float *shares, uint rows,
                      uint columns) {
    uint own = get_local_id(0), width = get_local_size(0);
    for (uint row = get_group_id(0); row < rows; row += get_num_groups(0)) {
        __global const float *x = logits + row * columns;
        float top = x[0], share = 0.0f, total = 0.0f;
        for (uint j = 1; j < columns; j++) top = x[j] > top ? x[j] : top;
        for (uint j = own; j < columns; j += width) share += exp(x[j] - top);
        shares[own] = share;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint j = 0; j < width; j++) total += shares[j];
        for (uint j = own; j < columns; j += width) out[row * columns + j] = exp(x[j] - top) / total;
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
