// conformance-kernel: 1
// note: Oclgrind's optimiser makes llvm.fshl of this, which its interpreter lacks.
// input x u32: 0x12345678
// output o u32: 0x468acf02

kernel void k(global uint *o, global const uint *x) {
    uint a = x[0];
    o[0] = (a << 5) | (a >> 27);
}
