// conformance-kernel: 1
// note: Every thread takes the first arm. PoCL 7.1 makes its store for the wrong threads.
// group-size: 64
// scalar n u32: 3
// scalar w u32: 0
// input o i32: 0*64
// output o i32: 1*3 0*61
// input p i32: 0*64
// output p i32: 0*64

#define B barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

kernel void k(global int *o, global int *p, uint n, uint w) {
    uint i = get_global_id(0);
    B;
    if (w < 2) {
        if (i < n) o[i] = 1;
    } else if (w < 3) {
        for (uint t = 0; t < n; t++) if (i < n) p[i + t] = 1;
    } else if (i < 48) p[i] = 1;
}
