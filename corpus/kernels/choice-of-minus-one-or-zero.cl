// conformance-kernel: 1
// note: rusticl gives -0 for the zero.
// group-size: 2
// output o f32: -1 0

kernel void k(global float *o) {
    size_t i = get_global_id(0);
    o[i] = i == 0 ? -1.0f : 0.0f;
}
