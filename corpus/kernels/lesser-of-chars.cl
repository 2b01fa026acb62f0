// conformance-kernel: 1
// note: rusticl's compiler crashes on this.
// group-size: 4
// input c i8: -128 0 1 127
// output o i8: -128 0 1 1

kernel void k(global char *o, global const char *c) {
    size_t i = get_global_id(0);
    o[i] = c[i] < 1 ? c[i] : 1;
}
