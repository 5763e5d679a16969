/* A program with another name that has CPython as a library. */
extern int Py_BytesMain(int argc, char **argv);
extern char PyCode_Type[];

int main(int argc, char **argv)
{
    /* To use the library's variable, the linker moves it into the program. */
    volatile char *moved = PyCode_Type;
    (void)*moved;
    return Py_BytesMain(argc, argv);
}
