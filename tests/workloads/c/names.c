/* Busy in an inlined loop, and in assembly that has no sizes. */
#include "work.h"

static inline __attribute__((always_inline)) unsigned inner(unsigned value) {
    for (int turn = 0; turn < 200000; turn++) value = value * value + 1; /* inner's line */
    return value;
}

static FUNCTION unsigned outer(unsigned value) {
    return inner(value) + 1; /* outer's line */
}

#ifdef __x86_64__
/* No symbol marks the second loop, which is too far from the first to be the same function. */
void sizeless(long turns);
__asm__(".text\n.intel_syntax noprefix\n"
        ".globl sizeless\nsizeless: mov rsi, rdi; 1: imul rax, rax; dec rdi; jnz 1b; jmp 2f\n"
        ".skip 8000\n2: imul rax, rax; dec rsi; jnz 2b; ret\n.att_syntax");
#endif

int main(void) {
    FOR_MS(200) outer(3);
#ifdef __x86_64__
    FOR_MS(100) sizeless(200000);
#endif
    return 0;
}
