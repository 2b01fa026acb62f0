#pragma OPENCL FP_CONTRACT OFF

static inline uint load_global_u32(const __global uint *p, uint n, uint i) {
    return i < n ? p[i] : 0x0u;
}

static inline void store_global_u32(__global uint *p, uint n, uint i, uint v) {
    if (i < n) p[i] = v;
}

__kernel void k_pack(
        const __global uint *b_a_u32, uint n_a_u32,
        const __global uint *b_b_u32, uint n_b_u32,
        __global uint *b_out_u32, uint n_out_u32) {
    uint v_0 = load_global_u32(b_a_u32, n_a_u32, (uint)get_global_id(0));
    uint v_1 = load_global_u32(b_b_u32, n_b_u32, (uint)get_global_id(0));
    store_global_u32(b_out_u32, n_out_u32, (uint)get_global_id(0), (v_0 + v_1));
}
