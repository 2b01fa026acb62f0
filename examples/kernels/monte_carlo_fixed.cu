// monte_carlo.cu with a correctly rounded exp, and `total` in units of 2^-32: integers add alike in any order.
#include "conformance_math.h"  // conformance lower --header --target cuda > conformance_math.h
#include "uniform.cuh"

__global__ void integrate(unsigned long long *total, uint32_t seed, uint32_t samples_each) {
    uint32_t first = (blockIdx.x * blockDim.x + threadIdx.x) * samples_each;
    unsigned long long sum = 0;
    for (uint32_t n = 0; n < samples_each; n++) {
        float x = uniform(seed, first + n);
        sum += (unsigned long long)(cr_exp(-x * x) * 0x1p32f);
    }
    atomicAdd(total, sum);
}
