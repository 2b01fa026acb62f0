// conformance-kernel: 1
// note: Oclgrind's optimiser makes llvm.bitreverse of this, which its interpreter lacks.
// input x u32: 0x12345678
// output o u32: 0x1e6a2c48

kernel void k(global uint *o, global const uint *x) {
    uint a = x[0];
    a = (a >> 1 & 0x55555555u) | (a & 0x55555555u) << 1;
    a = (a >> 2 & 0x33333333u) | (a & 0x33333333u) << 2;
    a = (a >> 4 & 0x0f0f0f0fu) | (a & 0x0f0f0f0fu) << 4;
    a = (a >> 8 & 0x00ff00ffu) | (a & 0x00ff00ffu) << 8;
    o[0] = a >> 16 | a << 16;
}
