/* A layer of the OpenCL loader that hands calls to the recorder, and does as it is told. remote.py is the
 * other end, and knows what each call means.
 *
 * Every parameter and result of the OpenCL API is an integer or a pointer, and on 64-bit Linux each takes
 * one register or one word of the stack. So a function of 14 words can stand in for any entry. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

typedef uint64_t W;
_Static_assert(sizeof(void *) == sizeof(W), "the layer needs a 64-bit machine");

#define ENTRIES 256
#define WORDS W a, W b, W c, W d, W e, W f, W g, W h, W i, W j, W k, W l, W m, W n
typedef W (*Entry)(WORDS);
typedef struct { W verb, object, words[14]; } Message;
enum { CALLED, DONE, CALL, COPY, MEASURE, RETURN, PASS };

/* Each thread has a socket, and a window of memory that it shares with the recorder. */
typedef struct { int socket; pid_t process; void *window; } Link;
static struct { W window_size; char is_hooked[ENTRIES]; } terms;
static struct sockaddr_un recorder = {AF_UNIX};
static pthread_key_t links;
static Entry next[ENTRIES];

static W call(W entry, const W *w) {
    return next[entry](w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10], w[11], w[12], w[13]);
}

static int tell(Link *link, const Message *message) {
    ssize_t sent;
    do sent = send(link->socket, message, sizeof *message, MSG_NOSIGNAL);
    while (sent < 0 && errno == EINTR);
    return sent == sizeof *message;
}

static int hear(Link *link, Message *message) {
    ssize_t got;
    do got = recv(link->socket, message, sizeof *message, MSG_WAITALL);
    while (got < 0 && errno == EINTR);
    return got == sizeof *message;
}

static void drop(void *own) {
    Link *link = own;
    if (link->window != MAP_FAILED) munmap(link->window, terms.window_size);
    close(link->socket);
    free(link);
}

static Link *join(void) {
    Link *link = pthread_getspecific(links);
    if (link && link->process == getpid()) return link;
    if (!(link = malloc(sizeof *link))) return NULL;
    *link = (Link){socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), getpid(), MAP_FAILED};
    union { struct cmsghdr head; char room[CMSG_SPACE(sizeof(int))]; } control;
    struct iovec part = {&terms, sizeof terms};
    struct msghdr greeting = {.msg_iov = &part, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    ssize_t got = 0;
    if (!connect(link->socket, (void *)&recorder, sizeof recorder) && send(link->socket, "C", 1, MSG_NOSIGNAL) == 1)
        do got = recvmsg(link->socket, &greeting, MSG_CMSG_CLOEXEC);
        while (got < 0 && errno == EINTR);
    if (got == sizeof terms && CMSG_FIRSTHDR(&greeting)) {
        int memory;
        memcpy(&memory, CMSG_DATA(&control.head), sizeof memory);
        link->window = mmap(NULL, terms.window_size, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
        close(memory);
    }
    if (link->window == MAP_FAILED || !tell(link, &(Message){DONE, (W)link->window})) {
        drop(link);
        return NULL;
    }
    pthread_setspecific(links, link);
    return link;
}

/* Tells the recorder that it has missed a call. Making a folder takes no descriptor. */
static void confess(void) {
    char mark[sizeof recorder.sun_path + 8];
    snprintf(mark, sizeof mark, "%s.lost", recorder.sun_path);
    mkdir(mark, 0700);
}

static W hand_over(Message called) {
    Link *link = join();
    Message order;
    W result = 0, own_result = 0;
    int was_made = 0;
    for (int is_up = link && tell(link, &called); is_up && hear(link, &order); is_up = tell(link, &(Message){DONE, result})) {
        W *w = order.words;
        switch (order.verb) {
        case CALL: result = call(order.object % ENTRIES, w); break;
        case CALLED: own_result = result = call(called.object, w), was_made = 1; break;
        case COPY: memcpy((void *)w[0], (void *)w[1], w[2]); break;
        case MEASURE: result = strlen((char *)w[0]); break;
        case RETURN: return own_result;
        case PASS: return call(called.object, called.words);
        }
    }
    confess();
    return was_made ? own_result : call(called.object, called.words);
}

#define HOOK(number) static W hook##number(WORDS) { return hand_over((Message){CALLED, 0x##number, {a, b, c, d, e, f, g, h, i, j, k, l, m, n}}); }
#define NAME(number) hook##number,
#define SIXTEEN(F, x) F(x##0) F(x##1) F(x##2) F(x##3) F(x##4) F(x##5) F(x##6) F(x##7) \
                      F(x##8) F(x##9) F(x##a) F(x##b) F(x##c) F(x##d) F(x##e) F(x##f)
#define ALL(F) SIXTEEN(F, 0) SIXTEEN(F, 1) SIXTEEN(F, 2) SIXTEEN(F, 3) SIXTEEN(F, 4) \
               SIXTEEN(F, 5) SIXTEEN(F, 6) SIXTEEN(F, 7) SIXTEEN(F, 8) SIXTEEN(F, 9)
ALL(HOOK)
static const Entry hooks[ENTRIES] = {ALL(NAME)};

enum { CL_INVALID_VALUE = -30, CL_INVALID_PROPERTY = -64, CL_LAYER_API_VERSION = 0x4240, CL_LAYER_API_VERSION_100 = 100 };

int32_t clGetLayerInfo(uint32_t query, size_t room, uint32_t *value, size_t *size) {
    if (query != CL_LAYER_API_VERSION || (value && room < sizeof *value)) return CL_INVALID_VALUE;
    if (value) *value = CL_LAYER_API_VERSION_100;
    if (size) *size = sizeof *value;
    return 0;
}

/* A process may hold two loaders, such as the system's and PyOpenCL's, and each gets a table. */
int32_t clInitLayer(uint32_t count, const Entry *target, uint32_t *own_count, const Entry **own) {
    const char *path = getenv("CONFORMANCE_TRACE");
    if (!path || strlen(path) >= sizeof recorder.sun_path) return CL_INVALID_VALUE;
    if (!*recorder.sun_path) pthread_key_create(&links, drop);
    strcpy(recorder.sun_path, path);
    Entry *table = calloc(ENTRIES, sizeof *table);
    if (!table || !join()) return free(table), confess(), CL_INVALID_VALUE;
    *own_count = count < ENTRIES ? count : ENTRIES;
    for (uint32_t entry = 0; entry < *own_count; entry++) {
        if (!next[entry]) next[entry] = target[entry];
        table[entry] = terms.is_hooked[entry] ? hooks[entry] : target[entry];
    }
    *own = table;
    return 0;
}

/* Newer loaders look only for this. */
int32_t clInitLayerWithProperties(uint32_t count, const Entry *target, uint32_t *own_count, const Entry **own, const W *properties) {
    return properties && *properties ? CL_INVALID_PROPERTY : clInitLayer(count, target, own_count, own);
}
