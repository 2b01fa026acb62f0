// conformance-kernel: 1
// note: A negative product that underflows keeps its sign. Intel's runtime gives +0 on a CPU without FMA.
// input x f64: -0x1p-1074 0x1p-1022 0
// output o f64: -0

#pragma OPENCL EXTENSION cl_khr_fp64 : enable

kernel void k(global double *o, global const double *x) {
    o[0] = fma(x[0], x[1], x[2]);
}
