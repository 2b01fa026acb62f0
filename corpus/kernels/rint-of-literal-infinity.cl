// conformance-kernel: 1
// note: PoCL 3.1 crashes on this.
// needs: full-profile
// output o f32: inf 2

kernel void k(global float *o) {
    o[0] = rint(INFINITY);
    o[1] = rint(1.5f);
}
