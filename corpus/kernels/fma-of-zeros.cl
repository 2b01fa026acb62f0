// conformance-kernel: 1
// note: The sum of -0 and +0 is +0. rusticl gives -0.
// input x f32: 0 -0 0
// output o f32: 0

kernel void k(global float *o, global const float *x) {
    o[0] = fma(x[0], x[1], x[2]);
}
