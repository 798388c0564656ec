cmake_minimum_required(VERSION 3.24)
project(find_person LANGUAGES CXX)

find_package(reidsdk 0.1 REQUIRED)

add_executable(find_person find_person.cpp embed_stripes.cpp)
target_link_libraries(find_person PRIVATE reidsdk::reidsdk)

# The same program with a real model, where ONNX Runtime's C++ package is installed.
find_package(onnxruntime CONFIG QUIET)
find_path(onnxruntime_HEADERS onnxruntime_cxx_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session)
if(onnxruntime_FOUND AND onnxruntime_HEADERS)
  add_executable(find_person_onnx find_person.cpp embed_onnx.cpp)
  target_include_directories(find_person_onnx SYSTEM PRIVATE ${onnxruntime_HEADERS})
  target_link_libraries(find_person_onnx PRIVATE reidsdk::reidsdk onnxruntime::onnxruntime)
endif()
