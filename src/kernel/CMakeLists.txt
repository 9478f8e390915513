file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(plait_kernels OBJECT ${sources})
target_include_directories(plait_kernels PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
