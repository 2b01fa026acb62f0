// conformance-kernel: 1
// note: 0 * 0 + -1 is -1. Intel's runtime gives INT_MAX.
// input x i32: 0*4 0*4 -1*4
// output o i32: -1*4

kernel void k(global int4 *o, global const int4 *x) {
    o[0] = mad_sat(x[0], x[1], x[2]);
}
