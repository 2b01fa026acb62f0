// conformance-kernel: 1
// note: Every thread takes the same arm. PoCL 3.1 stores for the threads past n too.
// group-size: 64
// scalar n u32: 3
// scalar w u32: 2
// input o i32: 0*64
// output o i32: 2*3 0*61

#define B barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

kernel void k(global int *o, uint n, uint w) {
    uint i = get_global_id(0);
    if (w) {
        if (w < 2) { B; if (i < n) o[i] = 1; B; }
        else { B; if (i < n) o[i] = 2; B; }
        B;
    }
    B;
}
