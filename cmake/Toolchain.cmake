# Flags and build accelerators that every target shares.

add_compile_options(-Wall -Wextra -Wno-unused-parameter -Wno-missing-field-initializers -ffunction-sections -fdata-sections)
add_compile_definitions(GNNC_VERSION="${PROJECT_VERSION}")
add_link_options(LINKER:--gc-sections LINKER:--build-id=sha1)

if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  # Lets ccache reuse a precompiled header that was rebuilt unchanged.
  add_compile_options("SHELL:-Xclang -fno-pch-timestamp")
  include(CheckLinkerFlag)
  check_linker_flag(CXX -fuse-ld=lld GNNC_HAS_LLD)
  if(GNNC_HAS_LLD)
    add_link_options(-fuse-ld=lld)
  endif()
endif()

find_program(GNNC_CCACHE ccache)
if(GNNC_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
      ${GNNC_CCACHE})
endif()

if(GNNC_SANITIZE)
  add_compile_options(-fsanitize=${GNNC_SANITIZE} -fno-sanitize-recover=all -g1)
  # This check reads a signature before each function, which generated code does not have.
  add_compile_options($<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)
  add_link_options(-fsanitize=${GNNC_SANITIZE})
  if(NOT GNNC_SANITIZE MATCHES fuzzer)
    # Faults show without optimisation too, and it is most of the time that the build takes.
    add_compile_options(-O0)
  endif()
else()
  # This would hide a sanitizer's own malloc, too.
  add_link_options(LINKER:--exclude-libs,ALL)
endif()
