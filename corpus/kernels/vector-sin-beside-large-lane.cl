// conformance-kernel: 1
// note: Each lane must be within 4 ulp. On PoCL the large lane spoils the small one.
// needs: full-profile
// input x f32: 0 1e-3 1 1e10
// output o f32: 0 0.0009999995..0.0010000003 0.8414708..0.8414712 -0.48750612..-0.4875059

kernel void k(global float4 *o, global const float4 *x) {
    o[0] = sin(x[0]);
}
