// conformance-kernel: 1
// note: rusticl's compiler crashes on this saturating cast.
// group-size: 4
// input x f32: -200 -1.5 3.5 200
// output o i8: -128 -1 3 127

kernel void k(global char *o, global const float *x) {
    size_t i = get_global_id(0);
    float a = x[i];
    o[i] = a != a ? (char)0 : a <= -128.0f ? (char)-128 : a >= 127.0f ? (char)127 : (char)a;
}
