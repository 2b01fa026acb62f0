// conformance-kernel: 1
// note: Each lane must be within 4 ulp. On PoCL the large lane spoils the small one.
// needs: full-profile
// input x f32: 0 1e-3 1 1e10
// output o f32: 1 0.9999993..0.9999997 0.5403021..0.5403025 0.8731194..0.87311983

kernel void k(global float4 *o, global const float4 *x) {
    o[0] = cos(x[0]);
}
