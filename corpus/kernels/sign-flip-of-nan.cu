// conformance-kernel: 1
// note: Flipping one bit must keep the others. For sm_100 and later, NVRTC emits a float neg, which leaves
// note: a NaN's bits open.
// input x f32: 0x7fc00001
// input other u8: 0
// output o f32: 0xffc00001

extern "C" __global__ void k(float *o, const float *x, const unsigned char *other) {
    float v = __uint_as_float(__float_as_uint(x[0]) ^ 0x80000000u);
    if (other[0]) v = __uint_as_float(1u);
    o[0] = v;
}
