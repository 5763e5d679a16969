/* Spins in the PLT stub of `abs` for 0.1 s of CPU time. Samples may never land on a stub that only jumps on. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

static void finish(int signal) {
    (void)signal;
    _exit(0);
}

int main(void) {
    char *stub;
    __asm__("lea abs@PLT(%%rip), %0" : "=r"(stub));
    /* jmp [rip + offset], whose slot is made to point back at the stub */
    char *jump = memmem(stub, 16, "\xff\x25", 2);
    int32_t offset;
    memcpy(&offset, jump + 2, sizeof offset);
    memcpy(jump + 6 + offset, &stub, sizeof stub);
    signal(SIGVTALRM, finish);
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_usec = 100000}, NULL);
    return abs(1) + 1;
}
