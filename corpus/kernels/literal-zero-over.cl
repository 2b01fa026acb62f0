// conformance-kernel: 1
// note: rusticl takes every quotient of a literal zero for +0.
// needs: full-profile
// group-size: 2
// input x f32: 0 nan
// output o f32: nan nan

kernel void k(global float *o, global const float *x) {
    size_t i = get_global_id(0);
    o[i] = 0.0f / x[i];
}
