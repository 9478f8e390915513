find_package(PkgConfig)
pkg_check_modules(TOOL_LIBRARIES IMPORTED_TARGET hwloc>=2.1 jansson libarchive libprotobuf-c zlib)
find_program(PLAIT_PROTOC protoc)
find_program(PLAIT_PROTOC_PLUGIN protoc-gen-c)
if(NOT TOOL_LIBRARIES_FOUND OR NOT PLAIT_PROTOC OR NOT PLAIT_PROTOC_PLUGIN)
  message(FATAL_ERROR "The plait command needs pkg-config, protoc, protoc-gen-c, and the headers of hwloc, Jansson, "
                      "libarchive, protobuf-c and zlib. On Debian: apt-get install pkg-config protobuf-compiler "
                      "protobuf-c-compiler libarchive-dev libhwloc-dev libjansson-dev libprotobuf-c-dev zlib1g-dev. "
                      "To do without the command, give CMake -DPLAIT_TOOLS=OFF, or pip "
                      "-Ccmake.define.PLAIT_TOOLS=OFF.")
endif()

set(schema ${CMAKE_CURRENT_SOURCE_DIR}/bench/replay/chakra.proto)
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
# Now and not in the build, so that clang-tidy finds the header in a folder that is only configured.
execute_process(COMMAND ${PLAIT_PROTOC} --plugin=${PLAIT_PROTOC_PLUGIN} --proto_path=${CMAKE_CURRENT_SOURCE_DIR}
                        --c_out=${generated} ${schema} COMMAND_ERROR_IS_FATAL ANY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${schema})
set_source_files_properties(${generated}/bench/replay/chakra.pb-c.c PROPERTIES COMPILE_OPTIONS -w)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_executable(plait_command ${sources} ${generated}/bench/replay/chakra.pb-c.c)
target_include_directories(plait_command SYSTEM PRIVATE ${generated})
target_include_directories(plait_command PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(plait_command PRIVATE plait PkgConfig::TOOL_LIBRARIES Threads::Threads m util ${CMAKE_DL_LIBS})
set_target_properties(plait_command PROPERTIES OUTPUT_NAME plait)

# `plait plot` finds its scripts by the same relative path in the build folder as in either kind of installation.
set(scripts ${PROJECT_SOURCE_DIR}/python/plait/plot)
target_compile_definitions(plait_command PRIVATE BIN_TO_SCRIPTS="../share/plait")
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/plait)
file(CREATE_LINK ${scripts} ${PROJECT_BINARY_DIR}/share/plait/plot SYMBOLIC)

if(NOT SKBUILD)
  file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(plait_command PROPERTIES INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
  install(TARGETS plait_command)
  cmake_path(SET beside_bin NORMALIZE ${CMAKE_INSTALL_BINDIR}/../share/plait)
  install(DIRECTORY ${scripts} DESTINATION ${beside_bin} PATTERN __pycache__ EXCLUDE)
endif()
