// conformance-kernel: 1
// note: The sum of -0 and +0 is +0. rusticl drops the addition.
// input x f32: -0
// output o f32: 0

kernel void k(global float *o, global const float *x) {
    o[0] = x[0] + 0.0f;
}
