function(gnnc_tool name library)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE ${library})
  install(TARGETS ${name} EXPORT gnncTargets RUNTIME DESTINATION bin)
endfunction()

gnnc_tool(gnn-run gnnc_runtime run/Main.cpp run/Values.cpp)
target_include_directories(gnn-run PRIVATE ${PROJECT_SOURCE_DIR}/runtime)
add_dependencies(gnn-run gnnc_io)
if(GNNC_BUILD_COMPILER)
  gnnc_tool(gnn-opt gnnc_compiler gnn-opt.cpp)
  gnnc_tool(gnn-compile gnnc_compiler gnn-compile.cpp)

  add_executable(gnn-lsp-server gnn-lsp-server.cpp)
  target_include_directories(gnn-lsp-server PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(gnn-lsp-server PRIVATE gnnc_pipelines)
  install(TARGETS gnn-lsp-server EXPORT gnncDialectTargets RUNTIME DESTINATION bin COMPONENT dialects)

  # The runtime has no compiler, so the loader's kernels are generated now. Tests emulate them.
  add_executable(gnn-tile-kernels gnn-tile-kernels.cpp)
  target_include_directories(gnn-tile-kernels PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(gnn-tile-kernels PRIVATE gnnc_pipelines)
  set(tiles ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/tiles.gnnc)
  add_custom_command(
    OUTPUT ${tiles}
    COMMAND gnn-tile-kernels > tiles.mlir
    COMMAND gnn-compile tiles.mlir --target=sm_80,simt -o ${tiles}
    DEPENDS gnn-tile-kernels gnn-compile)
  add_custom_target(gnnc_tile_kernels ALL DEPENDS ${tiles})
  install(FILES ${tiles} DESTINATION lib)
endif()

# Only a program that links libtorch compiles this, as gnnc::torch. See cmake/gnncConfig.cmake.
install(FILES libtorch/Operators.cpp DESTINATION lib/cmake/gnnc/libtorch)
