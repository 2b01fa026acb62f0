// conformance-kernel: 1
// note: With AVX-512, Intel's runtime takes the complement with a register that it has not set.
// input p i32: 100 5
// output o i32: -6

kernel void k(global int *o, global const int *p) {
    local int s[1];
    s[0] = p[0];
    barrier(CLK_LOCAL_MEM_FENCE);
    atomic_min(s, ~p[1]);
    barrier(CLK_LOCAL_MEM_FENCE);
    o[0] = s[0];
}
