// conformance-kernel: 1
// note: PoCL drops the store of floor of a literal NaN.
// needs: full-profile
// output o f32: nan 1

kernel void k(global float *o) {
    o[0] = floor(NAN);
    o[1] = floor(1.5f);
}
