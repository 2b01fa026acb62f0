// conformance-kernel: 1
// note: The difference of +0 and +0 is +0. rusticl negates instead.
// input x f32: 0
// output o f32: 0

kernel void k(global float *o, global const float *x) {
    o[0] = 0.0f - x[0];
}
