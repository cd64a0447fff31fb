# Sets VOXFIT_TORCH_DIR and VOXFIT_TORCH_VERSION from the PyTorch that Python has.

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
