/* Anything may come before the header. */

// conformance-kernel: 1
// note: Every key and spelling
// note: of format 1.
// entry: scaled
// groups: 2
// group-size: 2
// standard: CL1.2
// needs: full-profile
//
// scalar by f32: 0.5
// scalar pair i32: 1, -1
// input x f32: 0x40000000 -0   # bits and values can be mixed
// input x f32: nan 18
// output y f32: 1 0|-0 nan 8.5..9.5
// input counts i32: 7*4
// output counts i32: 8 6|5 any 6

kernel void unused(global int *o) { o[0] = 0; }

kernel void scaled(global float *y, global const float *x, float by, global int *counts, int2 pair) {
    size_t i = get_global_id(0);
    y[i] = x[i] * by;
    counts[i] += i & 1 ? pair.y : pair.x;
}
