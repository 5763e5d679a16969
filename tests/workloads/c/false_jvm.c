/* usage: false_jvm SECONDS
 * It exports HotSpot's tables, in which every name leads back to the table and no entry is the last. */
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

#define WORDS 65536

static void *table[WORDS];
void *gHotSpotVMStructs = table;
void *gHotSpotVMTypes = table;

__attribute__((noinline)) void pretend(double seconds) {
    volatile uint64_t sink = 0;
    while ((double)clock() / CLOCKS_PER_SEC < seconds) {
        for (int turn = 0; turn < 1000000; turn++) sink += turn;
    }
}

int main(int count, char **arguments) {
    for (int index = 0; index < WORDS; index++) table[index] = &table[index];
    if (count > 1) pretend(atof(arguments[1]));
    return 0;
}
