// Debian compiles the archives of Blosc and bzip2 for executables, so they reach the standard
// streams at a fixed distance, which a shared library cannot. The linker's --wrap gives them these
// copies.

#include <cstdio>

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's names.
extern "C" {
extern FILE *__real_stdin, *__real_stdout, *__real_stderr;
FILE *__wrap_stdin = __real_stdin, *__wrap_stdout = __real_stdout, *__wrap_stderr = __real_stderr;
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
