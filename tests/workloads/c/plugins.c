/* usage: plugins COMMAND...
   After each shell command, loads ./plugin.so, runs its main and unloads it. It announces code
   through stdio first, which makes jitsym look for the C library among its files. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int count, char **arguments) {
    char text[64];
    snprintf(text, sizeof text, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(text, "w");
    if (map == NULL) abort();
    fputs("1000 10 unused\n", map);
    fflush(map);
    unlink(text);
    for (int index = 1; index < count; index++) {
        if (system(arguments[index]) != 0) abort();
        void *plugin = dlopen("./plugin.so", RTLD_NOW);
        if (plugin == NULL) abort();
        /* It runs for long enough that a busy jitsym reads its names before it is overwritten. */
        ((int (*)(int, char **))dlsym(plugin, "main"))(2, (char *[]){"plugin", "1000", NULL});
        dlclose(plugin);
    }
    return 0;
}
