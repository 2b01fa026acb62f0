/* An OpenCL driver for tests: a real one, with some calls answered as the specification allows, or broken.
 *
 * REAL is the real driver's library, and each -D below turns one behaviour on. It is loaded as any driver is,
 * and replaces entries of the real driver's dispatch table, whose order cl_khr_icd fixes.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifndef KERNEL_LIMIT /* what CL_KERNEL_WORK_GROUP_SIZE says */
#define KERNEL_LIMIT 0
#endif
#ifndef ENFORCED_LIMIT /* larger groups are refused, with REFUSAL */
#define ENFORCED_LIMIT KERNEL_LIMIT
#endif
#ifndef REFUSAL
#define REFUSAL INVALID_WORK_GROUP_SIZE
#endif
#define NO_TARGET "#error \"unknown target \" \"CPU\"\n"

enum { OK, ALLOCATION_FAILURE = -4, OUT_OF_RESOURCES = -5, INVALID_VALUE = -30, INVALID_WORK_GROUP_SIZE = -54 };
enum { DEVICE_TYPE = 0x1000, DEVICE_NAME = 0x102B, DEVICE_PROFILE = 0x102E, DEVICE_EXTENSIONS = 0x1030,
       KERNEL_WORK_GROUP_SIZE = 0x11B0, TYPE_GPU = 4 };
enum { DEVICE_INFO = 3, CREATE_PROGRAM = 26, BUILD = 30, GROUP_INFO = 40, WAIT = 41, LAUNCH = 59, ENTRIES };

static void *real[ENTRIES];
static int launches, is_lost;

static int answer(const void *value, size_t size, size_t room, void *out, size_t *needed) {
    if (needed) *needed = size;
    if (out && room < size) return INVALID_VALUE;
    if (out) memcpy(out, value, size);
    return OK;
}
#define TEXT(text) answer(text, sizeof text, room, out, needed)

static int device_info(void *device, unsigned what, size_t room, void *out, size_t *needed) {
#ifdef GPU
    if (what == DEVICE_TYPE) return answer(&(uint64_t){TYPE_GPU}, 8, room, out, needed);
#endif
#ifdef EMBEDDED /* with no 64-bit types */
    if (what == DEVICE_PROFILE) return TEXT("EMBEDDED_PROFILE");
    if (what == DEVICE_EXTENSIONS) return TEXT("cl_khr_icd");
#endif
    if (what == DEVICE_NAME) return TEXT("a test double");
    return ((typeof(&device_info))real[DEVICE_INFO])(device, what, room, out, needed);
}

static void *create_program(void *context, unsigned count, const char **texts, const size_t *sizes, int *status) {
    const char *first = "";
#ifdef BUILDS_NOTHING
    first = NO_TARGET;
#elif defined LOSES_ITS_COMPILER /* after the trivial kernel */
    if (!strstr(texts[0], "k_probe")) first = NO_TARGET;
#elif defined EMBEDDED
    first = "#define long no_long\n#define ulong no_ulong\n";
#endif
    char *text;
    if (asprintf(&text, "%s%.*s", first, (int)(sizes && sizes[0] ? sizes[0] : strlen(texts[0])), texts[0]) < 0) abort();
    return ((typeof(&create_program))real[CREATE_PROGRAM])(context, 1, (const char **)&text, 0, status);
}

static int build(void *program, unsigned count, void *devices, const char *flags, void *notify, void *data) {
#ifdef ADDS_FLAG
    flags = ADDS_FLAG;
#endif
    return ((typeof(&build))real[BUILD])(program, count, devices, flags, notify, data);
}

static int group_info(void *kernel, void *device, unsigned what, size_t room, void *out, size_t *needed) {
    if (KERNEL_LIMIT && what == KERNEL_WORK_GROUP_SIZE)
        return answer(&(size_t){KERNEL_LIMIT}, sizeof(size_t), room, out, needed);
    return ((typeof(&group_info))real[GROUP_INFO])(kernel, device, what, room, out, needed);
}

static int launch(void *queue, void *kernel, unsigned axes, const size_t *offset, const size_t *threads,
                  const size_t *group, unsigned count, void *after, void *event) {
    size_t size = 1;
    for (unsigned axis = 0; axis < axes; axis++) size *= group[axis];
    launches++;
#ifdef LOG
    FILE *log = fopen(LOG, "a");
    fprintf(log, "%zu\n", threads[0]);
    fclose(log);
#endif
#ifdef FAULTS_ONCE /* the file that says that it has; the context is then unusable for good */
    if (launches == 3 && access(FAULTS_ONCE, F_OK)) fclose(fopen(FAULTS_ONCE, "w")), is_lost = 1;
#endif
#ifdef HICCUPS /* twice, since PyOpenCL tries again */
    if (launches == 2 || launches == 3) return OUT_OF_RESOURCES;
#endif
#ifdef LACKS_MEMORY
    if (launches > 1) return ALLOCATION_FAILURE;
#endif
    if (is_lost) return OUT_OF_RESOURCES;
    if (ENFORCED_LIMIT && size > ENFORCED_LIMIT) return REFUSAL;
    return ((typeof(&launch))real[LAUNCH])(queue, kernel, axes, offset, threads, group, count, after, event);
}

static int wait_for(unsigned count, void *events) {
    int status = ((typeof(&wait_for))real[WAIT])(count, events);
#ifdef FAULTS_IN_THE_KERNEL
    if (launches == 2) return OUT_OF_RESOURCES;
#endif
    return status;
}

void *clGetExtensionFunctionAddress(const char *name) {
    static void *(*find)(const char *);
    if (!find) {
#ifdef CRASHES
        abort();
#endif
        find = dlsym(dlopen(REAL, RTLD_NOW), "clGetExtensionFunctionAddress");
        void ***platform;
        ((int (*)(unsigned, void *, unsigned *))find("clIcdGetPlatformIDsKHR"))(1, &platform, 0);
        void **table = *platform;
        uintptr_t page = (uintptr_t)table & -sysconf(_SC_PAGESIZE);
        mprotect((void *)page, (uintptr_t)(table + ENTRIES) - page, PROT_READ | PROT_WRITE);
        memcpy(real, table, sizeof real);
        table[DEVICE_INFO] = device_info, table[CREATE_PROGRAM] = create_program, table[BUILD] = build;
        table[GROUP_INFO] = group_info, table[LAUNCH] = launch, table[WAIT] = wait_for;
    }
    return find(name);
}

int clGetPlatformInfo(void ***platform, unsigned what, size_t room, void *out, size_t *needed) {
    return ((typeof(&clGetPlatformInfo))(*platform)[1])(platform, what, room, out, needed);
}
