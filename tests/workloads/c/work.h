/* What the programs that test stacks and native names share. */
#include <time.h>

#define FUNCTION __attribute__((noipa))
/* Keeps the call before it from becoming a jump. */
#define STAY() __asm__ volatile("" ::: "memory")
/* Repeats a statement for this much CPU time. */
#define FOR_MS(ms) for (clock_t end = clock() + (ms) * (CLOCKS_PER_SEC / 1000); clock() < end;)
