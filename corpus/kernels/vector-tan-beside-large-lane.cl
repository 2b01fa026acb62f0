// conformance-kernel: 1
// note: Each lane must be within 5 ulp. On PoCL the large lane spoils the small one.
// needs: full-profile
// input x f32: 0 1e-3 1 1e10
// output o f32: 0 0.0009999998..0.0010000009 1.5574071..1.5574082 -0.5583499..-0.5583494

kernel void k(global float4 *o, global const float4 *x) {
    o[0] = tan(x[0]);
}
