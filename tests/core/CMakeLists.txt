# The core's own checks, without Python. `make test` builds them with each sanitizer, and for ARM.
cmake_minimum_required(VERSION 3.24)
project(reidsdk_core_tests LANGUAGES CXX)

set(REIDSDK_CUDA OFF CACHE BOOL "")
set(REIDSDK_WERROR ON CACHE BOOL "")
set(CMAKE_COMPILE_WARNING_AS_ERROR ON)
add_subdirectory(../.. reidsdk)
target_precompile_headers(reidsdk PRIVATE
  <algorithm> <cmath> <functional> <memory> <mutex> <optional> <span> <string> <variant> <vector>)

find_package(Threads REQUIRED)
add_executable(check_core check_core.cpp)
target_compile_options(check_core PRIVATE -Wall -Wextra -ffp-contract=off)
target_link_libraries(check_core reidsdk::reidsdk Threads::Threads)
enable_testing()
add_test(NAME core COMMAND check_core)
