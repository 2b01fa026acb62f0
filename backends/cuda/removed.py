"""Declares what CUDA 12 and 13 have removed, so that old host code does not keep a kernel from building.

The functions are the host's, so the compiler refuses any use of them in a kernel. A kernel that reads a
texture reference is known by `TEXTURE_MARK`.
"""

import re

TEXTURE_MARK = "conformance_texture_reference"

_THREAD_CALLS = ("Synchronize", "Exit", "SetLimit", "GetLimit", "SetCacheConfig", "GetCacheConfig")
_PROPERTIES = (
    "clockRate",
    "computeMode",
    "cooperativeMultiDeviceLaunch",
    "deviceOverlap",
    "kernelExecTimeoutEnabled",
    "maxTexture1DLinear",
    "memoryClockRate",
    "singleToDoublePrecisionPerfRatio",
)
_TEXTURES = f"""__device__ volatile int {TEXTURE_MARK};
template <class T, int = 1, cudaTextureReadMode = cudaReadModeElementType> struct conformance_texture {{
    int normalized; cudaTextureFilterMode filterMode; cudaTextureAddressMode addressMode[3];
    cudaChannelFormatDesc channelDesc;
}};
#define texture __device__ conformance_texture
cudaError_t cudaBindTexture(...), cudaBindTexture2D(...), cudaBindTextureToArray(...), cudaUnbindTexture(...);
""" + "".join(
    f"template <class T, int N, cudaTextureReadMode M, class... A> __device__ T {name}("
    f"const conformance_texture<T, N, M> &, A...) {{ {TEXTURE_MARK} = 1; return T(); }}\n"
    for name in ("tex1Dfetch", "tex1D", "tex2D", "tex3D")
)

# Each has its name, the compiler's complaint about it, and its declaration.
_REMOVED = (
    *(
        (name, f'identifier "{name}" is undefined', f"cudaError_t {name}(...);")
        for name in (f"cudaThread{call}" for call in _THREAD_CALLS)
    ),
    (
        "fields of cudaDeviceProp",
        f'"cudaDeviceProp" has no member "(?:{"|".join(_PROPERTIES)})"',
        f"struct conformance_properties : cudaDeviceProp {{ int {', '.join(_PROPERTIES)}; }};\n"
        "#define cudaDeviceProp conformance_properties",
    ),
    (
        "cudaMemAdvise and cudaMemPrefetchAsync with a device's number",
        r'error.*(?:"cudaMemLocation"|"cudaMemAdvise"|"cudaMemPrefetchAsync")',
        "cudaError_t cudaMemAdvise(const void *, size_t, cudaMemoryAdvise, int);\n"
        "cudaError_t cudaMemPrefetchAsync(const void *, size_t, int, cudaStream_t = 0);",
    ),
    ("texture references", "texture is not a template", _TEXTURES),
)


def removed_in(log: str) -> dict[str, str]:
    """Gives the name and the declaration of each removed thing that a compiler's log complains of."""
    return {name: declaration for name, complaint, declaration in _REMOVED if re.search(complaint, log)}
