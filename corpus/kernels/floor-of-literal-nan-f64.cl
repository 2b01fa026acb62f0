// conformance-kernel: 1
// note: PoCL drops the store of floor of a literal NaN.
// needs: full-profile
// output o f64: nan 1

#pragma OPENCL EXTENSION cl_khr_fp64 : enable

kernel void k(global double *o) {
    o[0] = floor((double)NAN);
    o[1] = floor(1.5);
}
