cmake_minimum_required(VERSION 3.26)  # for C++20 in CUDA
project(voxfit LANGUAGES CXX)

option(VOXFIT_TESTS "Build the C++ tests and benchmarks" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>")

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_SLOPPINESS=pch_defines,time_macros ${CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CCACHE})
endif()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
include(cmake/Foundation.cmake)
include(cmake/FindPyTorch.cmake)
include(cmake/LibTorch.cmake)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/voxfit/*.cpp)
list(REMOVE_ITEM sources ${voxfit_foundation_sources})
list(FILTER sources EXCLUDE REGEX "/memory/(no_)?card.cpp$")  # Cuda.cmake picks one
add_library(voxfit STATIC ${sources})
target_link_libraries(voxfit PUBLIC voxfit_foundation voxfit::libtorch)
# PyTorch has loaded its own OpenMP runtime by then, so the two share one pool of threads.
target_compile_options(voxfit PUBLIC -fopenmp)
target_link_options(voxfit PUBLIC -fopenmp)
# These let loops with comparisons and square roots vectorise. NaN, infinity and the order of sums are kept.
target_compile_options(voxfit PUBLIC "$<BUILD_INTERFACE:-fno-math-errno;-fno-trapping-math;-ffp-contract=fast>")
target_precompile_headers(voxfit PRIVATE <ATen/core/Tensor.h> <filesystem> <map> <span>)
include(cmake/Cuda.cmake)

execute_process(COMMAND ${Python_EXECUTABLE} -m pybind11 --cmakedir
                OUTPUT_VARIABLE pybind11_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(pybind11 CONFIG REQUIRED)
file(GLOB bindings CONFIGURE_DEPENDS bindings/*.cpp)
pybind11_add_module(_native MODULE NO_EXTRAS ${bindings})
target_link_libraries(_native PRIVATE voxfit)
target_compile_options(_native PRIVATE -O1)  # it only passes arguments on
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
file(CONFIGURE OUTPUT torch_version.txt CONTENT "${VOXFIT_TORCH_VERSION}")
install(TARGETS _native DESTINATION voxfit)
install(FILES ${CMAKE_BINARY_DIR}/torch_version.txt DESTINATION voxfit)
install(DIRECTORY recipes DESTINATION voxfit)
include(cmake/Package.cmake)

if(VOXFIT_TESTS)
  add_subdirectory(tests/cpp)
endif()
