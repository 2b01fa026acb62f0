// conformance-kernel: 1
// note: PoCL 3.0 on an AMD Zen 4 crashes on a built-in call with a vector this wide.
// input x f32: 0.5 1.5 2.5 3.5 4.5 5.5 6.5 7.5 8.5 9.5 10.5 11.5 12.5 13.5 14.5 15.5
// output o f32: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15

kernel void k(global float16 *o, global const float16 *x) {
    o[0] = floor(x[0]);
}
