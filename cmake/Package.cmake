# The C++ library, for find_package(voxfit). It is no part of the wheel: only `--component library` installs it.

set(only_on_request COMPONENT library EXCLUDE_FROM_ALL)
set(package_dir lib/cmake/voxfit)
set(libraries voxfit voxfit_foundation)
if(VOXFIT_USES_CUDA)
  list(APPEND libraries voxfit_cuda_kernels)
endif()
install(TARGETS ${libraries} EXPORT voxfitTargets ARCHIVE DESTINATION lib ${only_on_request} INCLUDES DESTINATION include)
install(EXPORT voxfitTargets NAMESPACE voxfit:: DESTINATION ${package_dir} ${only_on_request})
install(DIRECTORY src/voxfit DESTINATION include ${only_on_request} FILES_MATCHING PATTERN *.h)
configure_file(cmake/voxfitConfig.cmake.in package/voxfitConfig.cmake @ONLY)
install(FILES ${CMAKE_BINARY_DIR}/package/voxfitConfig.cmake cmake/Libraries.cmake cmake/LibTorch.cmake
        DESTINATION ${package_dir} ${only_on_request})
