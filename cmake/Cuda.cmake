# The CUDA kernels compile wherever nvcc is. They are used if PyTorch is a CUDA build too.

option(VOXFIT_CUDA "Build for NVIDIA GPUs if nvcc is found" ON)
if(VOXFIT_CUDA)
  find_program(VOXFIT_NVCC nvcc HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES bin)
endif()

# One that is too old, or refuses the C++ compiler, must not stop a build for the CPU.
if(VOXFIT_CUDA AND VOXFIT_NVCC AND NOT CMAKE_CUDA_COMPILER)
  execute_process(COMMAND ${VOXFIT_NVCC} -std=c++20 -x cu -c /dev/null -o ${CMAKE_BINARY_DIR}/empty.o
                  RESULT_VARIABLE nvcc_failed ERROR_VARIABLE reason)
  if(nvcc_failed)
    message(WARNING "${VOXFIT_NVCC} cannot compile C++20, for which CUDA 12 or newer is needed:\n${reason}")
  endif()
endif()

if(VOXFIT_CUDA AND VOXFIT_NVCC AND NOT nvcc_failed)
  if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
    set(CMAKE_CUDA_COMPILER ${VOXFIT_NVCC})
  endif()
  # Without a card, nvcc's default is portable code that the driver compiles for any later one.
  if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS} AND EXISTS /dev/nvidiactl)
    set(CMAKE_CUDA_ARCHITECTURES native)
  endif()
  enable_language(CUDA)
  find_package(CUDAToolkit 12 REQUIRED)
  add_library(voxfit_cuda_kernels STATIC src/voxfit/ops/cuda/kernels.cu)
  target_include_directories(voxfit_cuda_kernels PRIVATE src)
  target_compile_features(voxfit_cuda_kernels PRIVATE cuda_std_20)
  add_dependencies(voxfit voxfit_cuda_kernels)
endif()

if(TARGET voxfit_cuda_kernels AND EXISTS ${VOXFIT_TORCH_DIR}/lib/libc10_cuda.so)
  target_sources(voxfit PRIVATE src/voxfit/memory/card.cpp)
  target_compile_definitions(voxfit PUBLIC VOXFIT_CUDA)
  target_link_libraries(voxfit PRIVATE voxfit_cuda_kernels CUDA::cudart_static voxfit::c10_cuda ${CMAKE_DL_LIBS})
  set(VOXFIT_USES_CUDA ON)
else()
  message(STATUS "Building for the CPU only: a GPU needs nvcc and a CUDA build of PyTorch.")
  target_sources(voxfit PRIVATE src/voxfit/memory/no_card.cpp)
  set(VOXFIT_USES_CUDA OFF)
endif()
