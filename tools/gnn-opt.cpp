#include "gnnc/compiler.h"

int main(int argc, char **argv) { return gnnc_opt_main(argc, argv); }
