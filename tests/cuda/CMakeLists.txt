# Runs the CUDA device against the CPU's.
#
#   cmake -S tests/cuda -B build/kernels && cmake --build build/kernels && ctest --test-dir build/kernels
#
# By default it needs no GPU and no nvcc: the real kernels and their host code run under emulation,
# once with AddressSanitizer and UndefinedBehaviorSanitizer and once with ThreadSanitizer. With
# -DREIDSDK_ON_GPU=ON the same cases run on a GPU.
cmake_minimum_required(VERSION 3.24)
project(reidsdk_kernel_tests LANGUAGES CXX)

option(REIDSDK_ON_GPU "Run on a real GPU" OFF)
cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_COMPILE_WARNING_AS_ERROR ON)
find_package(Threads REQUIRED)
enable_testing()

if(REIDSDK_ON_GPU)
  set(REIDSDK_CUDA ON CACHE BOOL "")
  enable_language(CUDA)
  find_package(CUDAToolkit REQUIRED)
  add_subdirectory(${root} reidsdk)
  add_executable(match_cpu match_cpu.cpp)
  target_include_directories(match_cpu PRIVATE ${root}/csrc)
  target_link_libraries(match_cpu reidsdk CUDA::cudart_static Threads::Threads)
  add_test(NAME gpu COMMAND match_cpu)
  return()
endif()

add_compile_options(-Wall -Wextra -Wno-unknown-pragmas -ffp-contract=off -fno-math-errno)
include_directories(${root}/csrc ${root}/csrc/include emulation)

# The reference is the CPU device's plain level, unoptimised since its inputs are small.
file(GLOB reference CONFIGURE_DEPENDS ${root}/csrc/cpu/*.cpp)
foreach(name device interrupt memory selection table)
  list(APPEND reference ${root}/csrc/core/${name}.cpp)
endforeach()
add_library(reference STATIC ${reference})

# Fibers switch stacks, which a shadow stack would forbid.
add_library(grid STATIC emulation/grid.cpp)
target_compile_options(grid PRIVATE -O2 $<$<STREQUAL:${CMAKE_SYSTEM_PROCESSOR},x86_64>:-fcf-protection=none>)

file(GLOB host_code CONFIGURE_DEPENDS ${root}/csrc/cuda/*.cpp)
list(FILTER host_code EXCLUDE REGEX "absent\\.cpp$")
set_source_files_properties(${root}/csrc/cuda/launch.cu PROPERTIES
  LANGUAGE CXX COMPILE_OPTIONS "-O1;-fno-strict-aliasing" SKIP_UNITY_BUILD_INCLUSION ON)

foreach(sanitizer address thread)
  set(flags -fsanitize=${sanitizer})
  if(sanitizer STREQUAL address)
    list(APPEND flags -fsanitize=undefined -fno-sanitize-recover=all)
  endif()
  add_executable(match_cpu_${sanitizer}
    ${host_code} ${root}/csrc/cuda/launch.cu emulation/runtime.cpp match_cpu.cpp)
  set_target_properties(match_cpu_${sanitizer} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_compile_definitions(match_cpu_${sanitizer} PRIVATE REIDSDK_EMULATED)
  target_compile_options(match_cpu_${sanitizer} PRIVATE -g1 ${flags})
  target_link_options(match_cpu_${sanitizer} PRIVATE ${flags})
  target_link_libraries(match_cpu_${sanitizer} reference grid Threads::Threads)
  add_test(NAME ${sanitizer} COMMAND match_cpu_${sanitizer})
endforeach()
