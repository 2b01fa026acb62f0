// conformance-kernel: 1
// note: Every thread takes four turns. PoCL 3.1 stores for the threads past n too.
// group-size: 64
// scalar n u32: 3
// scalar w u32: 0
// input o u32: 9*64
// output o u32: 0*3 9*61

#define B barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

static inline uint least(uint a, uint b) { return a < b ? a : b; }
static inline void store(global uint *p, uint n, uint i, uint v) { if (i < n) p[i] = v; }

kernel void k(global uint *o, uint n, uint w) {
    local int s[48];
    uint i = get_global_id(0);
    if (i < 48) s[i] = 0;
    B;
    uint v = 0;
    if (w < 3) v = 1;
    if (w < 3) {
        B;
        for (uint t = 0, last = least(4, 4); t < last; t++) v = 0;
        store(o, n, i, v);
    }
    if (w >= 5) {
        if (i < 48) atomic_max(s + i, 1);
    }
}
