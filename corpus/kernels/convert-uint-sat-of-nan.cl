// conformance-kernel: 1
// note: A saturating conversion makes 0 of a NaN. Intel's runtime gives 0xffffffff.
// needs: full-profile
// input x f32: nan
// output o u32: 0

kernel void k(global uint *o, global const float *x) {
    o[0] = convert_uint_sat(x[0]);
}
