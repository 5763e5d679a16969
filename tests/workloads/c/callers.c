/* usage: callers KIND. Busy below in_KIND, whose callees are hard to unwind in one way each. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include "work.h"

enum { MS = 400, OTHER_STACK = 1 << 18 };

static FUNCTION void spin(void) {
    for (volatile int turn = 0; turn < 200000; turn++) {}
}

/* It keeps its CFA in r11, as handwritten ciphers do, and uses rbp for a counter. */
void realigned(void);
__asm__(".text\n.intel_syntax noprefix\n.type realigned, @function\n"
        "realigned: .cfi_startproc\n"
        "push rbp; .cfi_adjust_cfa_offset 8; .cfi_offset rbp, -16\n"
        "lea r11, [rsp + 16]; .cfi_def_cfa r11, 0\n"
        "sub rsp, 1000; and rsp, -64; mov ebp, 500000\n"
        "1: dec ebp; jnz 1b\n"
        "lea rsp, [r11 - 16]; .cfi_def_cfa rsp, 16\n"
        "pop rbp; .cfi_adjust_cfa_offset -8; .cfi_restore rbp\n"
        "ret; .cfi_endproc\n.size realigned, . - realigned\n.att_syntax");

static FUNCTION void in_register(void) {
    FOR_MS(MS) realigned();
}

/* With LD_BIND_NOT set, each call goes through the dynamic linker. */
static FUNCTION void in_binding(void) {
    FOR_MS(MS) for (int turn = 0; turn < 1000; turn++) srand48(turn);
}

static FUNCTION int compare(const void *one, const void *other) {
    return memcmp(one, other, 16);
}

static FUNCTION void in_library(void) {
    static char numbers[1000][16];
    FOR_MS(MS) {
        for (int index = 0; index < 1000; index++) snprintf(numbers[index], 16, "%g", drand48());
        qsort(numbers, 1000, 16, compare);
    }
}

static FUNCTION void handler(int number) {
    (void)number;
    spin();
    STAY();
}

static FUNCTION void in_handler(void) {
    stack_t stack = {.ss_sp = malloc(OTHER_STACK), .ss_size = OTHER_STACK};
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_ONSTACK};
    if (sigaltstack(&stack, NULL) || sigaction(SIGUSR1, &action, NULL)) abort();
    FOR_MS(MS) raise(SIGUSR1);
}

/* 100 calls take 100 KB of stack. */
static FUNCTION void descend(int calls) {
    char frame[1000];
    if (calls > 1) descend(calls - 1);
    else FOR_MS(MS) spin();
    __asm__ volatile("" ::"r"(frame) : "memory");
}

static FUNCTION void in_depth(void) {
    descend(100);
    STAY();
}

#ifdef __GLIBC__
static FUNCTION void coroutine(void) {
    FOR_MS(MS) spin();
}

static FUNCTION void in_coroutine(void) {
    static ucontext_t own, other;
    getcontext(&other);
    other.uc_stack = (stack_t){.ss_sp = malloc(OTHER_STACK), .ss_size = OTHER_STACK};
    other.uc_link = &own;
    makecontext(&other, coroutine, 0);
    swapcontext(&own, &other);
    STAY();
}
#endif

static FUNCTION void in_forever(void) {
    puts("START");
    fflush(stdout);
    FOR_MS(100000) spin();
}

int main(int count, char **arguments) {
    const char *kind = count == 2 ? arguments[1] : "";
    if (!strcmp(kind, "register")) in_register();
    if (!strcmp(kind, "binding")) in_binding();
    if (!strcmp(kind, "library")) in_library();
    if (!strcmp(kind, "handler")) in_handler();
    if (!strcmp(kind, "depth")) in_depth();
    if (!strcmp(kind, "forever")) in_forever();
#ifdef __GLIBC__
    if (!strcmp(kind, "coroutine")) in_coroutine();
#endif
    return 0;
}
