// One step of gravity. A body is a position and a mass; the others pass through local memory in tiles.
#define SOFTENING 0.01f

float3 pull(float4 on, float4 by) {
    float3 r = by.xyz - on.xyz;
    float closeness = rsqrt(dot(r, r) + SOFTENING);
    return r * (by.w * closeness * closeness * closeness);
}

__kernel void step_bodies(__global const float4 *bodies, __global float4 *velocities, __local float4 *tile,
                          float dt) {
    uint own = get_local_id(0), width = get_local_size(0);
    float4 body = bodies[get_global_id(0)];
    float3 total = 0.0f;
    for (uint start = 0; start < get_global_size(0); start += width) {
        tile[own] = bodies[start + own];
        barrier(CLK_LOCAL_MEM_FENCE);
        float3 of_tile = 0.0f;  // so the roundings fall wherever a tile ends
        for (uint j = 0; j < width; j++) of_tile += pull(body, tile[j]);
        total += of_tile;
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    velocities[get_global_id(0)] += (float4)(total * dt, 0.0f);
}
