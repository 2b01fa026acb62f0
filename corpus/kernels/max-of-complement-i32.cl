// conformance-kernel: 1
// note: With AVX-512, Intel's runtime takes the complement with a register that it has not set.
// input p i32: -6
// input o i32: -100
// output o i32: 5

kernel void k(global int *o, global const int *p) {
    o[0] = max(o[0], ~p[0]);
}
