// conformance-kernel: 1
// note: PoCL 7.1 stores other bits than a NaN's.
// needs: full-profile
// group-size: 2
// output o f32: nan 1

kernel void k(global float *o) {
    size_t i = get_global_id(0);
    o[i] = i == 0 ? floor(NAN) : floor(1.5f);
}
