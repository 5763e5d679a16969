/* usage: chain [MILLISECONDS]
   main calls middle, which calls LEAF, which is busy in the inlined stir. It says when it has begun. */
#include <stdio.h>
#include <stdlib.h>

#include "work.h"

#ifndef LEAF
#define LEAF leaf
#endif

static inline __attribute__((always_inline)) unsigned stir(unsigned value) {
    for (int turn = 0; turn < 200000; turn++) value = value * value + 1; /* stir's line */
    return value;
}

static FUNCTION unsigned LEAF(unsigned value) {
    return stir(value) + 1; /* leaf's line */
}

static FUNCTION void middle(void) {
    LEAF(3);
    STAY();
}

int main(int count, char **arguments) {
    puts("begun");
    fflush(stdout);
    FOR_MS(count > 1 ? atol(arguments[1]) : 200) middle();
    return 0;
}
