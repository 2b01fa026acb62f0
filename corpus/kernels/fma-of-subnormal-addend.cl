// conformance-kernel: 1
// note: rusticl gives 0. It declares no subnormals, so OpenCL allows it that.
// needs: f32-subnormals
// input x f32: 0 0 0x1p-149
// output o f32: 0x1p-149

kernel void k(global float *o, global const float *x) {
    o[0] = fma(x[0], x[1], x[2]);
}
