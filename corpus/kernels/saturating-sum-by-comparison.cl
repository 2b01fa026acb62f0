// conformance-kernel: 1
// note: Oclgrind's optimiser makes llvm.uadd.sat of this, which its interpreter lacks.
// input x u32: 0xfffffff0 0x20
// output o u32: 0xffffffff

kernel void k(global uint *o, global const uint *x) {
    uint sum = x[0] + x[1];
    o[0] = sum < x[0] ? 0xffffffffu : sum;
}
