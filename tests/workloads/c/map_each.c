/* usage: map_each OFFSET FILE...
   Runs the function at OFFSET in each file, whatever else that holds, and then empties the files. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "work.h"

int main(int count, char **arguments) {
    for (int index = 2; index < count; index++) {
        int file = open(arguments[index], O_RDWR);
        char *image = mmap(NULL, 1 << 16, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0);
        FOR_MS(6) ((unsigned (*)(unsigned))(image + atol(arguments[1])))(3);
        close(file);
    }
    /* jitsym has read the first files by now, and not yet the last. */
    for (int index = count - 1; index >= 2; index--)
        if (truncate(arguments[index], 0) != 0) abort();
    return 0;
}
