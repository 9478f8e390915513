add_executable(kernel_compare compare.c support.c)
target_link_libraries(kernel_compare PRIVATE plait_inner)
add_test(NAME kernel.sets_agree COMMAND kernel_compare 300)
