// conformance-kernel: 1
// note: With AVX-512, Intel's runtime takes the complement with a register that it has not set.
// input p i64: 5
// input o i64: 100
// output o i64: -6

kernel void k(global long *o, global const long *p) {
    o[0] = ~min(o[0], p[0]);
}
