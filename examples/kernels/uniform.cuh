#pragma once
#include <stdint.h>

// A number in [0, 1) that depends on its counter alone, and not on which thread asks or when.
__device__ inline float uniform(uint32_t seed, uint32_t counter) {
    uint64_t state = ((uint64_t)seed << 32 | counter) * 0x9e3779b97f4a7c15ull;
    state = (state ^ state >> 30) * 0xbf58476d1ce4e5b9ull;
    state = (state ^ state >> 27) * 0x94d049bb133111ebull;
    return (float)(uint32_t)(state >> 40) * 0x1p-24f;
}
