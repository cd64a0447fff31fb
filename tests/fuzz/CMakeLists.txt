# libFuzzer targets for the readers, under the address and undefined-behaviour sanitizers. Needs Clang 16 or later,
# and no LibTorch. run.sh builds and runs them.
cmake_minimum_required(VERSION 3.24)
project(voxfit_fuzz LANGUAGES CXX)

set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
add_compile_options(-O1 -g1 -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
include(../../cmake/Foundation.cmake)

foreach(target fuzz_lists fuzz_audio)
  add_executable(${target} ${target}.cpp)
  target_link_libraries(${target} PRIVATE voxfit_foundation)
  target_link_options(${target} PRIVATE -fsanitize=fuzzer,address,undefined)
endforeach()
