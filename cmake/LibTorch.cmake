# voxfit::libtorch: the CPU half of the LibTorch in VOXFIT_TORCH_DIR. Its own CMake package would link
# the CUDA half too, which costs every process 500 MiB and three seconds; voxfit loads that when it is needed.

add_library(voxfit::libtorch INTERFACE IMPORTED GLOBAL)
target_include_directories(voxfit::libtorch INTERFACE ${VOXFIT_TORCH_DIR}/include)
target_compile_definitions(voxfit::libtorch INTERFACE AT_PER_OPERATOR_HEADERS)
target_link_libraries(voxfit::libtorch INTERFACE ${VOXFIT_TORCH_DIR}/lib/libtorch_cpu.so ${VOXFIT_TORCH_DIR}/lib/libc10.so)
target_link_options(voxfit::libtorch INTERFACE LINKER:--allow-shlib-undefined)

add_library(voxfit::c10_cuda INTERFACE IMPORTED GLOBAL)
target_link_libraries(voxfit::c10_cuda INTERFACE ${VOXFIT_TORCH_DIR}/lib/libc10_cuda.so)
