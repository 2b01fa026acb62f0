// conformance-kernel: 1
// note: PoCL drops the store of ceil of a literal NaN.
// needs: full-profile
// output o f32: nan 2

kernel void k(global float *o) {
    o[0] = ceil(NAN);
    o[1] = ceil(1.5f);
}
