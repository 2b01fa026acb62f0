// conformance-kernel: 1
// note: PoCL drops the store of rint of a literal NaN, or crashes.
// needs: full-profile
// output o f64: nan 2

#pragma OPENCL EXTENSION cl_khr_fp64 : enable

kernel void k(global double *o) {
    o[0] = rint((double)NAN);
    o[1] = rint(1.5);
}
