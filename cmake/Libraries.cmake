# The system libraries, for the build and for programs that link the installed one.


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
