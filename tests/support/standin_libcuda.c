/* A stand-in for NVIDIA's libcuda.so.1, for tests of the launchers alone. It is no GPU, and says so.
 *
 * It holds its caller to the driver API's rules, and cannot execute a cubin: it knows a few kernels by name.
 * STANDIN_DEVICES lists its devices' compute capabilities, as "90 120"; STANDIN_VERSION is the driver's.
 * Each process appends what it did, and what it left behind, to the file STANDIN_LOG.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK, INVALID = 1, NO_MEMORY = 2, NOT_INITIALISED = 3, NO_DEVICE = 100, BAD_IMAGE = 200, NO_CONTEXT = 201,
       NOT_FOUND = 500, ILLEGAL_ADDRESS = 700, NOT_SUPPORTED = 801 };
enum { MEMORY_BYTES = 1 << 22, KERNEL_GROUP_LIMIT = 512, STATIC_SHARED = 1024, PLAIN_SHARED = 48 << 10,
       MOST_SHARED = 227 << 10 };

/* Device addresses are not host addresses, so a launcher that confuses the two crashes. */
#define DEVICE_BIT (1ull << 62)
#define HOST(address) ((void *)((address) ^ DEVICE_BIT))
#define NOTE(...) do { FILE *log = fopen(getenv("STANDIN_LOG"), "a"); fprintf(log, __VA_ARGS__); fclose(log); } while (0)
#define NEED_CONTEXT if (sticky) return sticky; if (!current) return NO_CONTEXT

static int capabilities[8], device_count, initialised, sticky, unreported, allocations;
static int dynamic_shared = PLAIN_SHARED - STATIC_SHARED;
static int *current;

typedef struct { const char *name, *sizes; void (*run)(const uint64_t *arguments, unsigned thread); } Kernel;

static void add(const uint64_t *a, unsigned i) {
    if (i < a[5]) ((uint32_t *)HOST(a[4]))[i] = ((uint32_t *)HOST(a[0]))[i] + ((uint32_t *)HOST(a[2]))[i];
}
static void echo(const uint64_t *a, unsigned i) { if (i < a[1]) ((uint64_t *)HOST(a[0]))[i] = a[2 + i]; }
static void number(const uint64_t *a, unsigned i) { if (i < a[1]) ((uint32_t *)HOST(a[0]))[i] = i; }
static void fault(const uint64_t *a, unsigned i) { unreported = ILLEGAL_ADDRESS; }

static const Kernel kernels[] = {
    {"k_add_u32", "848484", add}, {"k_sub_u32", "848484", add}, /* wrong on purpose */
    {"k_echo", "841824", echo}, {"k_fault", "84", fault}, {"k_probe", "84", number}, {"k_number", "84", number}, {0}};

int cuInit(unsigned flags) {
    char *text = getenv("STANDIN_DEVICES");
    for (device_count = 0; *text;) capabilities[device_count++] = strtol(text, &text, 10);
    initialised = device_count;
    return initialised ? OK : NO_DEVICE;
}
int cuDriverGetVersion(int *version) { *version = atoi(getenv("STANDIN_VERSION")); return OK; }
int cuGetErrorString(int error, const char **text) {
    *text = error == NO_MEMORY ? "out of memory" : error == NO_DEVICE ? "no CUDA-capable device is detected"
          : error == ILLEGAL_ADDRESS ? "an illegal memory access was encountered" : "the stand-in refuses this";
    return OK;
}
int cuDeviceGetCount(int *count) { *count = device_count; return initialised ? OK : NOT_INITIALISED; }
int cuDeviceGet(int *device, int index) { *device = index; return index < device_count ? OK : INVALID; }
int cuDeviceGetName(char *name, int size, int device) { snprintf(name, size, "stand-in %d, not a GPU", device); return OK; }
int cuDeviceComputeCapability(int *major, int *minor, int device) {
    *major = capabilities[device] / 10, *minor = capabilities[device] % 10;
    return OK;
}
int cuDeviceGetAttribute(int *value, int attribute, int device) {
    if (attribute == 97) return *value = MOST_SHARED, OK;
    *value = attribute == 75 ? capabilities[device] / 10 : attribute == 76 ? capabilities[device] % 10 : 1024;
    return attribute == 1 || attribute == 75 || attribute == 76 ? OK : NOT_SUPPORTED;
}

int cuDevicePrimaryCtxRetain(int **context, int device) { *context = capabilities + device; return OK; }
int cuDevicePrimaryCtxRelease_v2(int device) { return OK; }
int cuCtxSetCurrent(int *context) { current = context; return OK; }
int cuCtxPushCurrent_v2(int *context) { current = context; return OK; }
int cuCtxPopCurrent_v2(int **context) { *context = current; current = 0; return *context ? OK : NO_CONTEXT; }
/* As on a GPU, a kernel's fault shows only when it is waited for, and then never goes away. */
int cuCtxSynchronize(void) { sticky = unreported; NEED_CONTEXT; return OK; }

int cuModuleLoadData(void **module, const unsigned char *image) {
    NEED_CONTEXT;
    if (memcmp(image, "\177ELF", 4)) return BAD_IMAGE;
    NOTE("device %d loads sm_%d\n", (int)(current - capabilities), image[image[8] < 8 ? 48 : 49]); /* e_flags, by the ABI */
    *module = (void *)kernels;
    return OK;
}
int cuModuleLoadDataEx(void **module, const void *image) { return cuModuleLoadData(module, image); }
int cuModuleUnload(void *module) { NOTE("unload\n"); return OK; }
int cuModuleGetFunction(const Kernel **kernel, void *module, const char *name) {
    for (*kernel = kernels; (*kernel)->name; ++*kernel) if (!strcmp((*kernel)->name, name)) return OK;
    return NOT_FOUND;
}
int cuFuncGetAttribute(int *value, int attribute, void *kernel) {
    *value = attribute ? STATIC_SHARED : KERNEL_GROUP_LIMIT;
    return attribute > 1 ? INVALID : OK;
}
int cuFuncSetAttribute(void *kernel, int attribute, int value) {
    if (attribute != 8 || value > MOST_SHARED - STATIC_SHARED) return INVALID;
    return dynamic_shared = value, OK;
}
int cuFuncSetBlockShape(void) { return OK; }

int cuMemAlloc_v2(uint64_t *address, size_t size) {
    NEED_CONTEXT;
    if (size > MEMORY_BYTES) return NO_MEMORY;
    *address = (uint64_t)malloc(size) ^ DEVICE_BIT, allocations++;
    return OK;
}
int cuMemFree_v2(uint64_t address) { NEED_CONTEXT; free(HOST(address)), allocations--; return OK; }
int cuMemcpyHtoD_v2(uint64_t to, const void *from, size_t size) { NEED_CONTEXT; memcpy(HOST(to), from, size); return OK; }
int cuMemcpyDtoH_v2(void *to, uint64_t from, size_t size) { NEED_CONTEXT; memcpy(to, HOST(from), size); return OK; }

/* Arguments come as a pointer to each, or in `extra` as one buffer in which each is aligned to its size. */
int cuLaunchKernel(const Kernel *kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                   unsigned bz, unsigned shared, void *stream, void **pointers, void **extra) {
    NEED_CONTEXT;
    if (!gx || !bx || bx > KERNEL_GROUP_LIMIT || gy * gz * by * bz != 1 || !pointers == !extra) return INVALID;
    if (shared > dynamic_shared) return INVALID;
    uint64_t arguments[8] = {0};
    for (size_t n = 0, offset = 0; kernel->sizes[n]; n++) {
        size_t size = kernel->sizes[n] - '0';
        offset = (offset + size - 1) / size * size;
        memcpy(arguments + n, pointers ? pointers[n] : (char *)extra[1] + offset, size);
        offset += size;
    }
    for (unsigned thread = 0; thread < gx * bx; thread++) kernel->run(arguments, thread);
    return OK;
}

/* cuda-bindings asks for every function by its plain name. */
int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status) {
    void *self = dlopen("libcuda.so.1", RTLD_LAZY);
    char versioned[128];
    snprintf(versioned, sizeof versioned, "%s_v2", name);
    if (!(*function = dlsym(self, versioned))) *function = dlsym(self, name);
    if (status) *status = !*function;
    return OK;
}

__attribute__((destructor)) static void at_exit(void) {
    if (initialised) NOTE("exit with %d allocations%s\n", allocations, sticky ? " after a fault" : "");
}
