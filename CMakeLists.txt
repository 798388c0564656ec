cmake_minimum_required(VERSION 3.24)

file(STRINGS pyproject.toml version REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(reidsdk VERSION ${version} LANGUAGES CXX)

option(REIDSDK_PYTHON "Build the Python extension" OFF)
option(REIDSDK_WERROR "Treat compiler warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_COMPILE_WARNING_AS_ERROR ${REIDSDK_WERROR})
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
# Contraction is off because results must not depend on where a compiler finds a multiply-add.
add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,GNU,Clang,AppleClang>:-Wall;-Wextra;-ffp-contract=off;-fno-math-errno>")

find_package(Threads REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS csrc/core/*.cpp csrc/cpu/*.cpp)
add_library(reidsdk STATIC ${sources})
add_library(reidsdk::reidsdk ALIAS reidsdk)
target_compile_features(reidsdk PUBLIC cxx_std_20)
target_include_directories(reidsdk
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/csrc/include> $<INSTALL_INTERFACE:include>
  PRIVATE csrc)
target_link_libraries(reidsdk PRIVATE Threads::Threads)

if(NOT MSVC AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_compile_definitions(reidsdk PRIVATE REIDSDK_X86)
elseif(NOT MSVC AND CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  target_compile_definitions(reidsdk PRIVATE REIDSDK_ARM)
endif()

include(csrc/cuda/cuda.cmake)
include(cmake/install.cmake)

if(REIDSDK_PYTHON)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 CONFIG REQUIRED)
  file(GLOB bindings CONFIGURE_DEPENDS csrc/bindings/*.cpp)
  pybind11_add_module(_core NO_EXTRAS ${bindings})
  target_include_directories(_core PRIVATE csrc)
  target_link_libraries(_core PRIVATE reidsdk)
  install(TARGETS _core DESTINATION reidsdk COMPONENT python)
endif()
