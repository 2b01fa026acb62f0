// nbody.cl with one running sum, whatever the tiles are, and only arithmetic that IEEE 754 fixes.
#pragma OPENCL FP_CONTRACT OFF
#define SOFTENING 0.01f

float3 pull(float4 on, float4 by) {
    float3 r = by.xyz - on.xyz;
    float closeness = 1.0f / sqrt(r.x * r.x + r.y * r.y + r.z * r.z + SOFTENING);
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
        for (uint j = 0; j < width; j++) total += pull(body, tile[j]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    velocities[get_global_id(0)] += (float4)(total * dt, 0.0f);
}
