// conformance-kernel: 1
// note: A NaN stays a NaN as a float. Below sm_100, NVRTC 13.5 folds this one to infinity.
// output o f32: nan

extern "C" __global__ void k(float *o) {
    o[0] = (float)__longlong_as_double(0x7ff0000000000001ll);
}
