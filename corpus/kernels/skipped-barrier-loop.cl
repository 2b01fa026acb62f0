// conformance-kernel: 1
// note: The loop takes no turn. PoCL 7.1 then makes the store before it for the wrong threads.
// group-size: 64
// scalar n u32: 3
// scalar m u32: 0
// scalar l u32: 1
// scalar w u32: 0
// input x u32: 0
// input o u32: 0*64
// output o u32: 1*3 0*61
// input p u32: 0*64
// output p u32: 0*64

#define B barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

static inline uint least(uint a, uint b) { return a < b ? a : b; }
static inline uint load(global const uint *p, uint n, uint i) { return i < n ? p[i] : 0; }
static inline void store(global uint *p, uint n, uint i, uint v) { if (i < n) p[i] = v; }

kernel void k(global uint *o, uint n, global const uint *x, uint l, global uint *p, uint m, uint w) {
    uint i = get_global_id(0);
    if (w < 1) {
        store(o, n, i, 1);
        for (uint t = 0, last = least(load(x, l, get_group_id(0)), 3); t < last; t++) B;
        B;
    } else store(p, m, i, 1);
}
