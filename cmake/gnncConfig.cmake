# find_package(gnnc [COMPONENTS runtime compiler torch dialects])
#
#   runtime    gnnc::runtime, a C library that runs artifacts
#   compiler   gnnc::compiler, a C library that makes them, and the program gnnc::gnn-compile
#   torch      gnnc::torch, the operators that an AOTInductor package calls. It is one source file,
#              which is compiled with the target that links it, and needs the headers of libtorch.
#   dialects   gnnc::gnn, gnnc::gpugraph and gnnc::pipelines, static C++ libraries. They need MLIR 22,
#              so they are loaded only on request. The Python wheel does not hold them.

include(${CMAKE_CURRENT_LIST_DIR}/gnncTargets.cmake)

if(NOT TARGET gnnc::torch)
  add_library(gnnc::torch INTERFACE IMPORTED)
  target_sources(gnnc::torch INTERFACE ${CMAKE_CURRENT_LIST_DIR}/libtorch/Operators.cpp)
  target_compile_features(gnnc::torch INTERFACE cxx_std_17)
  target_link_libraries(gnnc::torch INTERFACE gnnc::runtime ${CMAKE_DL_LIBS})
endif()

foreach(gnnc_component IN LISTS gnnc_FIND_COMPONENTS)
  set(gnnc_problem "")
  if(gnnc_component STREQUAL "dialects" AND EXISTS ${CMAKE_CURRENT_LIST_DIR}/gnncDialectTargets.cmake)
    include(${CMAKE_CURRENT_LIST_DIR}/StaticMLIR.cmake)
    if(TARGET gnnc::mlir)
      include(${CMAKE_CURRENT_LIST_DIR}/gnncDialectTargets.cmake)
    else()
      set(gnnc_problem "The dialects need the development files of MLIR 22, zlib and zstd.")
    endif()
  elseif(NOT TARGET gnnc::${gnnc_component})
    set(gnnc_problem "This copy of gnnc has no component '${gnnc_component}'.")
  endif()

  if(gnnc_problem STREQUAL "")
    set(gnnc_${gnnc_component}_FOUND TRUE)
  elseif(gnnc_FIND_REQUIRED_${gnnc_component})
    set(gnnc_FOUND FALSE)
    set(gnnc_NOT_FOUND_MESSAGE ${gnnc_problem})
  endif()
endforeach()
