// conformance-kernel: 1
// note: The division is never reached. rusticl's compiler folds it all the same, and dies of SIGFPE.
// output o i32: -2147483648

int quotient(int a, int b) {
    return b == -1 ? as_int(0u - as_uint(a)) : a / b;
}

kernel void k(global int *o) {
    o[0] = quotient(INT_MIN, -1);
}
