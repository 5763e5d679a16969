/* usage: qemu-aarch64 -perfmap|-jitdump hot CPU_SECONDS */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

__attribute__((noipa)) unsigned hot_a(int n, unsigned x) {
    for (int i = 0; i < n; i++)
        x = (x * 1103515245 + 12345) ^ (x >> 7);
    return x;
}

__attribute__((noipa)) unsigned hot_b(int n, unsigned x) {
    for (int i = 0; i < n; i++)
        x = (x * 1103515245 + 54321) ^ (x >> 7);
    return x;
}

__attribute__((noipa)) unsigned driver(double seconds) {
    unsigned x = 1;
    for (clock_t end = clock() + (clock_t)(seconds * CLOCKS_PER_SEC); clock() < end;)
        x = hot_b(1000000, hot_a(3000000, x));
    return x;
}

int main(int count, char **arguments) {
    printf("START %d\n", getpid());
    fflush(stdout);
    driver(count > 1 ? atof(arguments[1]) : 2);
    return 0;
}
