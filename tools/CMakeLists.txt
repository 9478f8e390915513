find_package(PkgConfig REQUIRED)
pkg_check_modules(TOOL_LIBRARIES REQUIRED IMPORTED_TARGET hwloc>=2.1 jansson)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_executable(plait_command ${sources})
target_include_directories(plait_command PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(plait_command PRIVATE plait PkgConfig::TOOL_LIBRARIES Threads::Threads m)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(plait_command PROPERTIES OUTPUT_NAME plait INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
install(TARGETS plait_command)
