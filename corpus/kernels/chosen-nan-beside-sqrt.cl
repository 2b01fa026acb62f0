// conformance-kernel: 1
// note: PoCL gives 0xffc00000 and not the NaN that was written. OpenCL C does not promise to keep a NaN's
// note: bits, so any NaN passes.
// needs: full-profile
// group-size: 64
// input x f32: -1*64
// output o f32: nan*64

kernel void k(global float *o, global const float *x) {
    size_t i = get_global_id(0);
    float a = x[i];
    o[i] = a < 0 ? as_float(0x7fc00000) : sqrt(a);
}
