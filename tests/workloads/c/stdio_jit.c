/* A JIT that announces code through stdio and never flushes, for linking statically and stripping.
 *
 * usage: stdio_jit map|dump
 *
 * After a line of input it fills the stream's buffer several times over. Then generations 0 and 1
 * run at one address, each until the next line of input, and the program kills itself. It has no
 * symbols, so the callers that tell the generations apart are generated and announced too.
 */
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { SLOT = 32 };

/* Each starts with push rbp; mov rbp, rsp and ends with pop rbp; ret. */
static const uint8_t CALL_RSI[SLOT] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd6, 0x5d, 0xc3};
static const uint8_t CALL_RDX[SLOT] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd2, 0x5d, 0xc3};
static const uint8_t SPIN_RDI[SLOT] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};

static FILE *file;
static int is_dump;
static uint8_t *arena;

static void put32(uint32_t value) { fwrite(&value, sizeof value, 1, file); }
static void put64(uint64_t value) { fwrite(&value, sizeof value, 1, file); }

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static void *load(int slot, const char *name, const uint8_t *code) {
    static uint64_t index;
    uint8_t *address = memcpy(arena + slot * SLOT, code, SLOT);
    if (!is_dump) {
        fprintf(file, "%lx %x %s\n", (unsigned long)address, SLOT, name);
        return address;
    }
    put32(0), put32(56 + strlen(name) + 1 + SLOT), put64(now());
    put32(getpid()), put32(getpid());
    put64((uintptr_t)address), put64((uintptr_t)address), put64(SLOT), put64(index++);
    fwrite(name, strlen(name) + 1, 1, file);
    fwrite(code, SLOT, 1, file);
    return address;
}

static void read_line(void) {
    char byte;
    while (read(0, &byte, 1) == 1 && byte != '\n') {}
}

int main(int argc, char **argv) {
    char path[64];
    is_dump = argc > 1 && strcmp(argv[1], "dump") == 0;
    snprintf(path, sizeof path, is_dump ? "jit-%d.dump" : "/tmp/perf-%d.map", getpid());
    read_line();
    file = fopen(path, "w+");
    arena = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (!file || arena == MAP_FAILED) return 1;
    if (is_dump) {
        if (mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(file), 0) == MAP_FAILED) return 1;
        put32(0x4a695444), put32(1), put32(40), put32(62), put32(0), put32(getpid());
        put64(now()), put64(0);
    }

    void (*callers[2])(long, void *, void *);
    callers[0] = load(0, "caller_00", CALL_RSI);
    callers[1] = load(1, "caller_01", CALL_RSI);
    void *enter = load(2, "enter_jit", CALL_RDX);
    for (int i = 0; i < 500; i++) load(3, "filler_0", SPIN_RDI);

    for (int generation = 0; generation < 2; generation++) {
        void *code = load(4, generation ? "gen_01" : "gen_00", SPIN_RDI);
        struct pollfd input = {.fd = 0, .events = POLLIN};
        while (poll(&input, 1, 0) == 0) callers[generation](1000000, enter, code);
        read_line();
    }
    raise(SIGKILL);
}
