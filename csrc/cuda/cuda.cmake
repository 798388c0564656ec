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

target_sources(reidsdk PRIVATE ${CMAKE_CURRENT_LIST_DIR}/absent.cpp)
