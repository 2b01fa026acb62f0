kernel void partial_sums(global const float *x, global float *sums, local float *s) {
    uint l = get_local_id(0);
    s[l] = x[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (l == 0) {
        float total = 0;
        for (uint i = 0; i < get_local_size(0); i++) total += s[i];
        sums[get_group_id(0)] = total;
    }
}

kernel void finish(global const float *sums, global float *total, uint n) {
    *total = 0;
    for (uint i = 0; i < n; i++) *total += sums[i];
}

// With SPLIT, a small batch is summed in another order.
kernel void rows(global const float *x, global const float *w, global float *o, uint n) {
    uint row = get_global_id(0), ways = 2;
#ifdef SPLIT
    if (n <= 4) ways = 4;
#endif
    if (row >= n) return;
    float total = 0;
    for (uint p = 0; p < ways; p++) {
        float part = 0;
        for (uint j = p; j < 64; j += ways) part += x[row * 64 + j] * w[j];
        total += part;
    }
    o[row] = total;
}
