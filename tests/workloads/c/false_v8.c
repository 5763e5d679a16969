// Exports the version of a V8 that does not exist, and spends half a second in code that it has made.
#include <string.h>
#include <sys/mman.h>
#include <time.h>

int version_major __asm__("_ZN2v88internal7Version6major_E") = 99;
int version_minor __asm__("_ZN2v88internal7Version6minor_E") = 1;

int main(void) {
    // push rbp; mov rbp, rsp; again: dec edi; jnz again; pop rbp; ret
    static const unsigned char COUNT_DOWN[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xcf, 0x75, 0xfc, 0x5d, 0xc3};
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED) return 1;
    void (*count_down)(int) = (void (*)(int))memcpy(page, COUNT_DOWN, sizeof COUNT_DOWN);
    while (clock() < CLOCKS_PER_SEC / 2) count_down(1000000);
    return 0;
}
