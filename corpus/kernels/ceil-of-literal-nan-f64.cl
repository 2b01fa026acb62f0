// conformance-kernel: 1
// note: PoCL drops the store of ceil of a literal NaN.
// needs: full-profile
// output o f64: nan 2

#pragma OPENCL EXTENSION cl_khr_fp64 : enable

kernel void k(global double *o) {
    o[0] = ceil((double)NAN);
    o[1] = ceil(1.5);
}
