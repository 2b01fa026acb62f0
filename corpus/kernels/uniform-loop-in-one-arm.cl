// conformance-kernel: 1
// note: Every thread takes three turns, with no barrier. PoCL 7.1 stores where it should not.
// group-size: 64
// scalar n u32: 3
// scalar m u32: 3
// scalar l u32: 3
// scalar w u32: 0
// input x u32: 7 8 9
// input o u32: 99*64
// output o u32: 0 1 2 99*61
// input p u32: 99*64
// output p u32: 7 8 9 99*61

#define ID (uint)get_global_id(0)

static inline uint least(uint a, uint b) { return a < b ? a : b; }
static inline uint load(global const uint *p, uint n, uint i) { return i < n ? p[i] : 0; }
static inline void store(global uint *p, uint n, uint i, uint v) { if (i < n) p[i] = v; }

kernel void k(global const uint *x, uint l, global uint *o, uint n, global uint *p, uint m, uint w) {
    if (w < 1) {
        uint v = ID;
        for (uint t = 0, last = least(3, 3); t < last; t++) v = load(x, l, ID);
        store(o, n, ID, ID);
        store(p, m, ID, v);
    } else store(o, n, ID, ID);
}
