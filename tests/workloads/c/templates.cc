// Busy in functions whose mangled names hold the constraints of C++20's library.
#include <utility>

#include "work.h"

struct Cell {
    long values[4096];
};

int main() {
    static Cell one, other;
    FOR_MS(200) for (int turn = 0; turn < 100; turn++) std::swap(one, other);
}
