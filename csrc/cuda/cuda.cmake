# Adds the CUDA device to the `reidsdk` target, or a stand-in that says why there is none.

if(NOT DEFINED REIDSDK_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
endif()
if(CMAKE_CUDA_COMPILER)
  set(cuda_found ON)
else()
  set(cuda_found OFF)
endif()
option(REIDSDK_CUDA "Build the CUDA device (the default where nvcc is found)" ${cuda_found})

if(NOT REIDSDK_CUDA)
  target_sources(reidsdk PRIVATE ${CMAKE_CURRENT_LIST_DIR}/absent.cpp)
  return()
endif()

set(cuda_named_architectures "${CMAKE_CUDA_ARCHITECTURES}$ENV{CUDAARCHS}")
enable_language(CUDA)
find_package(CUDAToolkit 12 REQUIRED)

# Machine code also serves the later minor versions of its family, so 80 covers 86 and 89. The
# driver compiles the PTX for any GPU that is newer than these.
set(cuda_architectures 75-real 80-real 90)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
  list(APPEND cuda_architectures 100-real 120-real)
endif()
if(cuda_named_architectures)
  set(cuda_architectures ${CMAKE_CUDA_ARCHITECTURES})
endif()
set(CMAKE_CUDA_ARCHITECTURES ${cuda_architectures} CACHE STRING "CUDA architectures" FORCE)

file(GLOB cuda_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cpp)
list(FILTER cuda_sources EXCLUDE REGEX "absent\\.cpp$")
target_sources(reidsdk PRIVATE ${cuda_sources} ${CMAKE_CURRENT_LIST_DIR}/launch.cu)
set_target_properties(reidsdk PROPERTIES
  CUDA_ARCHITECTURES "${cuda_architectures}" CUDA_RUNTIME_LIBRARY Static CUDA_VISIBILITY_PRESET hidden)
if(CMAKE_VERSION VERSION_GREATER_EQUAL 3.25.2)
  set_target_properties(reidsdk PROPERTIES CUDA_STANDARD 20)
else()
  target_compile_options(reidsdk PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-std=c++20>)
endif()
# Contraction is off for the same reason as on the CPU.
target_compile_options(reidsdk PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-fmad=false --threads=0>)
target_link_libraries(reidsdk PRIVATE CUDA::cudart_static)
