// conformance-kernel: 1
// note: Threads 0 to 18 each offer their number to s[0]. PoCL gives 1 for the greatest, which is 18.
// group-size: 64
// scalar n u32: 3
// scalar w u32: 0
// input p i32: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18
// output o i32: 18 1*47 0*16

#define B barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

kernel void k(global int *o, global const int *p, uint n, uint w) {
    local int s[64];
    uint i = get_local_id(0);
    int v = 0;
    B;
    for (uint t = 0; t < n; t++) {
        if (i < 48) s[i] = 1;
        B;
        if (i < 19) {
            int x = i < 20 * n ? p[i] : 0;
            if (w < 48) atomic_max(s + w, x);
        }
        B;
        v = i < 48 ? s[i] : 0;
        B;
    }
    B;
    o[i] = v;
}
