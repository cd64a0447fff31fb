# voxfit_foundation: base/, audio/ and data/, which need no LibTorch.

find_package(Threads REQUIRED)

# Defines voxfit::<name> from a header and an optional library. A plain search, unlike a package's own CMake
# files, also works when CMAKE_PREFIX_PATH names a folder of unpacked Debian packages.
function(voxfit_find_dependency name debian_package header)
  find_path(VOXFIT_${name}_INCLUDE_DIR ${header})
  set(library "")
  if(ARGN)
    find_library(VOXFIT_${name}_LIBRARY ${ARGN})
    set(library ${VOXFIT_${name}_LIBRARY})
  endif()
  if(NOT VOXFIT_${name}_INCLUDE_DIR OR (ARGN AND NOT library))
    message(FATAL_ERROR "${name} was not found. On Debian or Ubuntu, install ${debian_package}.")
  endif()
  add_library(voxfit::${name} INTERFACE IMPORTED GLOBAL)
  target_include_directories(voxfit::${name} INTERFACE ${VOXFIT_${name}_INCLUDE_DIR})
  target_link_libraries(voxfit::${name} INTERFACE ${library})
endfunction()

voxfit_find_dependency(nlohmann_json nlohmann-json3-dev nlohmann/json.hpp)
voxfit_find_dependency(sndfile libsndfile1-dev sndfile.h sndfile)
voxfit_find_dependency(mpg123 libmpg123-dev mpg123.h mpg123)
voxfit_find_dependency(soxr libsoxr-dev soxr.h soxr)
voxfit_find_dependency(kissfft libkissfft-dev kissfft/kiss_fftr.h kissfft-float)
voxfit_find_dependency(utf8proc libutf8proc-dev utf8proc.h utf8proc)
voxfit_find_dependency(zlib zlib1g-dev zlib.h z)

cmake_path(SET voxfit_source_dir NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../src)
file(GLOB voxfit_foundation_sources CONFIGURE_DEPENDS
  ${voxfit_source_dir}/voxfit/base/*.cpp
  ${voxfit_source_dir}/voxfit/audio/*.cpp
  ${voxfit_source_dir}/voxfit/data/*.cpp)

add_library(voxfit_foundation STATIC ${voxfit_foundation_sources})
set_target_properties(voxfit_foundation PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_features(voxfit_foundation PUBLIC cxx_std_20)
target_compile_options(voxfit_foundation PRIVATE -fopenmp-simd)
target_include_directories(voxfit_foundation PUBLIC ${voxfit_source_dir})
target_link_libraries(voxfit_foundation
  PUBLIC voxfit::nlohmann_json Threads::Threads
  PRIVATE voxfit::sndfile voxfit::mpg123 voxfit::soxr voxfit::kissfft voxfit::utf8proc voxfit::zlib)
