// conformance-kernel: 1
// note: PoCL drops the store of trunc of a literal NaN.
// needs: full-profile
// output o f32: nan 1

kernel void k(global float *o) {
    o[0] = trunc(NAN);
    o[1] = trunc(1.5f);
}
