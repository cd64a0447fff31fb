# voxfit::libtorch: the CPU half of the LibTorch inside the installed PyTorch. Its own CMake package would link
# the CUDA half too, which costs every process 500 MiB and three seconds; voxfit loads that when it is needed.

execute_process(
  COMMAND ${Python_EXECUTABLE} -c
          "import importlib.metadata as m, importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0], m.version('torch'), sep=';')"
  OUTPUT_VARIABLE torch_facts OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE torch_missing ERROR_QUIET)
if(torch_missing)
  message(FATAL_ERROR "${Python_EXECUTABLE} has no PyTorch. Install it first, or run `make setup`.")
endif()
list(GET torch_facts 0 VOXFIT_TORCH_DIR)
list(GET torch_facts 1 VOXFIT_TORCH_VERSION)
if(VOXFIT_TORCH_VERSION VERSION_LESS 2.11)
  message(FATAL_ERROR "PyTorch is ${VOXFIT_TORCH_VERSION}, but voxfit needs 2.11 or newer.")
endif()

add_library(voxfit::libtorch INTERFACE IMPORTED GLOBAL)
target_include_directories(voxfit::libtorch INTERFACE ${VOXFIT_TORCH_DIR}/include)
target_compile_definitions(voxfit::libtorch INTERFACE AT_PER_OPERATOR_HEADERS)
target_link_libraries(voxfit::libtorch INTERFACE ${VOXFIT_TORCH_DIR}/lib/libtorch_cpu.so ${VOXFIT_TORCH_DIR}/lib/libc10.so)
target_link_options(voxfit::libtorch INTERFACE LINKER:--allow-shlib-undefined)
