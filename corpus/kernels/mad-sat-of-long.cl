// conformance-kernel: 1
// note: The sum saturates at LONG_MAX. Intel's runtime gives LONG_MIN.
// input x i64: 1 1 9223372036854775807
// output o i64: 9223372036854775807

kernel void k(global long *o, global const long *x) {
    o[0] = mad_sat(x[0], x[1], x[2]);
}
