#include "gnnc/compiler.h"

int main(int argc, char **argv) { return gnnc_compile_main(argc, argv); }
