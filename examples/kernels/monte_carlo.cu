// Estimates the integral of exp(-x^2) from 0 to 1: it is `total` over the number of samples.
#include "uniform.cuh"

__global__ void integrate(float *total, uint32_t seed, uint32_t samples_each) {
    uint32_t first = (blockIdx.x * blockDim.x + threadIdx.x) * samples_each;
    float sum = 0;
    for (uint32_t n = 0; n < samples_each; n++) {
        float x = uniform(seed, first + n);
        sum += expf(-x * x);
    }
    atomicAdd(total, sum);
}
