// conformance-kernel: 1
// note: PoCL drops the store of rint of a literal NaN, or crashes.
// needs: full-profile
// output o f32: nan 2

kernel void k(global float *o) {
    o[0] = rint(NAN);
    o[1] = rint(1.5f);
}
