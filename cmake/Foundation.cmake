# voxfit_foundation: base/, audio/ and data/, which need no LibTorch.

include(${CMAKE_CURRENT_LIST_DIR}/Libraries.cmake)

cmake_path(SET voxfit_source_dir NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../src)
file(GLOB voxfit_foundation_sources CONFIGURE_DEPENDS
  ${voxfit_source_dir}/voxfit/base/*.cpp
  ${voxfit_source_dir}/voxfit/audio/*.cpp
  ${voxfit_source_dir}/voxfit/data/*.cpp)

add_library(voxfit_foundation STATIC ${voxfit_foundation_sources})
set_target_properties(voxfit_foundation PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_features(voxfit_foundation PUBLIC cxx_std_20)
target_compile_options(voxfit_foundation PRIVATE -fopenmp-simd)
target_include_directories(voxfit_foundation PUBLIC $<BUILD_INTERFACE:${voxfit_source_dir}>)
target_link_libraries(voxfit_foundation
  PUBLIC voxfit::nlohmann_json Threads::Threads
  PRIVATE voxfit::sndfile voxfit::mpg123 voxfit::soxr voxfit::kissfft voxfit::utf8proc voxfit::zlib)
