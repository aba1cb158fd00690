# Each folder of seeds is named after a function of Readers.h.
file(GLOB readers RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/seeds seeds/*)
foreach(reader ${readers})
  add_executable(fuzz-${reader} Main.cpp)
  target_compile_definitions(fuzz-${reader} PRIVATE GNNC_READER=${reader})
  target_link_libraries(fuzz-${reader} PRIVATE gnnc_runtime_objects gnnc_io_objects)
  target_link_options(fuzz-${reader} PRIVATE -fsanitize=fuzzer)
endforeach()
