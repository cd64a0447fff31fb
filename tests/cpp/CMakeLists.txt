voxfit_find_dependency(gtest libgtest-dev gtest/gtest.h gtest)
voxfit_find_dependency(gmock libgmock-dev gmock/gmock.h gmock)

file(GLOB_RECURSE tests CONFIGURE_DEPENDS *_test.cpp)
add_executable(voxfit_tests main.cpp support/op_check.cpp ${tests})
target_include_directories(voxfit_tests PRIVATE .)
target_link_libraries(voxfit_tests PRIVATE voxfit voxfit::gmock voxfit::gtest)
target_compile_options(voxfit_tests PRIVATE -O0)
target_precompile_headers(voxfit_tests PRIVATE <ATen/core/Tensor.h> <gmock/gmock.h> <nlohmann/json.hpp>)

pybind11_add_module(voxfit_probe MODULE NO_EXTRAS probe.cpp)
target_link_libraries(voxfit_probe PRIVATE voxfit)
target_link_options(voxfit_probe PRIVATE LINKER:--exclude-libs,ALL)
