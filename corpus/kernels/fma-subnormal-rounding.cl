// conformance-kernel: 1
// note: rusticl gives 0x80000001, which is right for a flushed addend. It declares no subnormals, so
// note: OpenCL allows it that.
// needs: f32-subnormals, full-profile
// input x f32: 0x97000800 0x1cfff001 0x00010002
// output o f32: 0x00010001

kernel void k(global float *o, global const float *x) {
    o[0] = fma(x[0], x[1], x[2]);
}
