# `cmake --install` for C++ hosts: the library, its headers and `find_package(reidsdk)`.
# A wheel installs only the `python` component, and so has none of this.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/reidsdk)
install(TARGETS reidsdk EXPORT reidsdk ARCHIVE COMPONENT cpp)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/csrc/include/ DESTINATION include COMPONENT cpp)
install(EXPORT reidsdk NAMESPACE reidsdk:: FILE reidsdk-targets.cmake
  DESTINATION ${package_folder} COMPONENT cpp)

configure_package_config_file(${CMAKE_CURRENT_LIST_DIR}/reidsdk-config.cmake.in reidsdk-config.cmake
  INSTALL_DESTINATION ${package_folder} NO_SET_AND_CHECK_MACRO)
write_basic_package_version_file(reidsdk-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/reidsdk-config.cmake ${PROJECT_BINARY_DIR}/reidsdk-config-version.cmake
  DESTINATION ${package_folder} COMPONENT cpp)
