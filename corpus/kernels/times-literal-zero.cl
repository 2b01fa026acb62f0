// conformance-kernel: 1
// note: rusticl takes every product with a literal zero for +0.
// needs: full-profile
// group-size: 3
// input x f32: -1 inf nan
// output o f32: -0 nan nan

kernel void k(global float *o, global const float *x) {
    size_t i = get_global_id(0);
    o[i] = x[i] * 0.0f;
}
