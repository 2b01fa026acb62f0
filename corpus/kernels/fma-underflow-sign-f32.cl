// conformance-kernel: 1
// note: A negative product that underflows keeps its sign. Intel's runtime gives +0 on a CPU without FMA.
// needs: f32-subnormals, full-profile
// input x f32: -0x1p-149 0x1p-126 0
// output o f32: -0

kernel void k(global float *o, global const float *x) {
    o[0] = fma(x[0], x[1], x[2]);
}
