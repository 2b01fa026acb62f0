// conformance-kernel: 1
// note: Mesa ends a loop after 65,535 turns, with no error.
// scalar n u32: 70000
// input x u32: 1 1
// output o u32: 70000

kernel void k(global uint *o, global const uint *x, uint n) {
    uint sum = 0;
    for (uint t = 0; t < n; t++) sum += x[t & 1];
    o[0] = sum;
}
