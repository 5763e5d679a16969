/* usage: moved_text same|other [MILLISECONDS]
   Puts anonymous memory in the place of a page of its own code, and runs that. With `other`, the page
   gets a loop that is not the file's. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "work.h"

#define PAGE 4096

__attribute__((section("moved"), aligned(PAGE))) FUNCTION unsigned leaf(unsigned value) {
    for (int turn = 0; turn < 200000; turn++) value = value * value + 1;
    return value;
}
/* Fills its page. */
__asm__(".pushsection moved, \"ax\"\n.subsection 1\n.fill 1024, 4, 0x90c3cc90\n.popsection");

int main(int count, char **arguments) {
    static char copy[PAGE];
    /* mov ecx, 0x40000; dec ecx; jnz back; ret */
    static const char loop[] = "\xb9\x00\x00\x04\x00\xff\xc9\x75\xfc\xc3";
    char *page = (char *)((size_t)leaf / PAGE * PAGE);
    if (strcmp(arguments[1], "same") == 0) memcpy(copy, page, PAGE);
    else memcpy(copy, loop, sizeof loop);
    mmap(page, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    memcpy(page, copy, PAGE);
    mprotect(page, PAGE, PROT_READ | PROT_EXEC);
    puts("begun");
    fflush(stdout);
    FOR_MS(count > 2 ? atol(arguments[2]) : 400) leaf(3);
    return 0;
}
