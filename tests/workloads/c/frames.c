/* Busy in every kind of frame in turn, each below a function named in_KIND. */
#define _GNU_SOURCE
#include <alloca.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "work.h"

enum { MS = 150, TURNS = 200000 };

static FUNCTION void spin(void) {
    for (volatile int turn = 0; turn < TURNS; turn++) {}
}

static FUNCTION int compare(const void *one, const void *other) {
    int order = strcmp(one, other);
    STAY();
    return order;
}

static FUNCTION void in_qsort(void) {
    static char words[5000][8];
    FOR_MS(3 * MS) {
        for (unsigned index = 0; index < 5000; index++) {
            unsigned word = index * 2654435761u;
            memcpy(words[index], &word, sizeof word);
        }
        qsort(words, 5000, sizeof *words, compare);
    }
}

static FUNCTION void handler(int number) {
    (void)number;
    spin();
    STAY();
}

static FUNCTION void in_signal(void) {
    signal(SIGUSR1, handler);
    FOR_MS(MS) raise(SIGUSR1);
}

static FUNCTION void in_kernel(void) {
    static char buffer[1 << 20];
    int zero = open("/dev/zero", O_RDONLY);
    FOR_MS(MS) if (read(zero, buffer, sizeof buffer) < 0) abort();
}

static FUNCTION void in_vdso(void) {
    struct timespec now;
    FOR_MS(MS) for (int turn = 0; turn < 1000; turn++) clock_gettime(CLOCK_MONOTONIC, &now);
}

/* gcc describes a frame that is both realigned and of variable size with expressions. */
static FUNCTION void in_realigned(int size) {
    _Alignas(64) char fixed[64];
    __asm__ volatile("" ::"r"(fixed), "r"(alloca(size)));
    FOR_MS(MS) spin();
}

static FUNCTION void *in_thread(void *unused) {
    FOR_MS(MS) spin();
    return unused;
}

/* Generated code with no unwind data. The outermost keeps a frame pointer, the next uses rbp as a
   counter, and the last two are a bare prologue and epilogue, and a leaf with no frame. */
extern const char jit_framed[], jit_bare[], jit_short[], jit_leaf[], jit_end[];
__asm__(".pushsection .rodata\n.intel_syntax noprefix\n"
        "jit_framed: push rbp; mov rbp, rsp; call jit_bare; leave; ret\n"
        "jit_bare: push rbp; sub rsp, 32; mov ebp, 20000\n"
        "1: call jit_short; dec ebp; jnz 1b; add rsp, 32; pop rbp; ret\n"
        "jit_short: push rbp; mov rbp, rsp; call jit_leaf; pop rbp; ret\n"
        "jit_leaf: mov ecx, 3; 1: imul rax, rax; dec ecx; jnz 1b; ret\n"
        "jit_end:\n.att_syntax\n.popsection");

static char *generate(void) {
    int rights = PROT_READ | PROT_WRITE | PROT_EXEC;
    char *code = mmap(NULL, 4096, rights, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memcpy(code, jit_framed, (size_t)jit_end - (size_t)jit_framed);
}

static FUNCTION void in_jit(void) {
    const char *starts[] = {jit_framed, jit_bare, jit_short, jit_leaf, jit_end};
    const char *names[] = {"jit_framed", "jit_bare", "jit_short", "jit_leaf"};
    char path[32], *code = generate();
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    if (!map) abort();
    for (int index = 0; index < 4; index++) {
        size_t start = (size_t)starts[index], size = (size_t)starts[index + 1] - start;
        fprintf(map, "%zx %zx %s\n", (size_t)code + start - (size_t)jit_framed, size, names[index]);
    }
    fclose(map);
    FOR_MS(3 * MS) ((void (*)(void))code)();
}

static FUNCTION void in_unannounced(void) {
    char *code = generate();
    FOR_MS(MS) ((void (*)(void))code)();
}

/* Its frame is larger than the copy of the stack. */
static FUNCTION void in_huge_frame(void) {
    char huge[40000];
    __asm__ volatile("" ::"r"(huge));
    FOR_MS(MS) spin();
    __asm__ volatile("" ::"r"(huge));
}

int main(void) {
    printf("START %d\n", getpid());
    fflush(stdout);
    in_qsort();
    in_signal();
    in_kernel();
    in_vdso();
    in_realigned(100);
    pthread_t thread;
    pthread_create(&thread, NULL, in_thread, NULL);
    pthread_join(thread, NULL);
    in_jit();
    in_unannounced();
    in_huge_frame();
    /* Its memory must still be there when jitsym comes to read the generated code. */
    return getchar() == EOF;
}
