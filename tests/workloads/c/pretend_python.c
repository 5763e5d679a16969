/* Exports what CPython 3.MINOR does. Its structures are noise that points to itself, and keeps changing. */
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

enum { WORDS = 4096 };

uintptr_t _PyRuntime[WORDS];
char PyCode_Type[8];
#if MINOR > 10
const unsigned long Py_Version = 0x030000f0 | MINOR << 16;
#else
void Py_NewRef(void) {}
#endif

__attribute__((noinline)) void _PyEval_EvalFrameDefault(void)
{
    volatile uintptr_t *words = _PyRuntime;
    while (clock() < CLOCKS_PER_SEC / 2) {
        for (int turn = 0; turn < WORDS; turn++) {
            int choice = rand() % 100;
            uintptr_t noise = choice < 2 ? (uintptr_t)pthread_self() : (uintptr_t)rand() << (rand() % 33);
            words[rand() % WORDS] = choice < 4 ? noise : (uintptr_t)&_PyRuntime[rand() % (WORDS - 64)];
        }
    }
}

int main(void)
{
    _PyEval_EvalFrameDefault();
    return 0;
}
