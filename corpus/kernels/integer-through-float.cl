// conformance-kernel: 1
// note: A float has 24 bits, so the last one of n is lost. rusticl drops both conversions.
// input n i64: 16777217
// output o i64: 16777216

kernel void k(global long *o, global const long *n) {
    o[0] = (long)(float)n[0];
}
