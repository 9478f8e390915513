# Has spin search every run of one model, in the current folder:
#
#   cmake -DMODEL=slots [-DFAULT=PUBLISH=relaxed -DBREAKS=race_free] -DSPIN=spin -DCOMPILER=cc -P check.cmake
#
# Without a fault every assertion must hold. With one, the assertion that BREAKS names must fail.
cmake_minimum_required(VERSION 3.21)
include(${CMAKE_CURRENT_LIST_DIR}/source.cmake)

# A fault is found long before an optimiser would have paid.
set(optimisation -O1)
if(FAULT MATCHES "(.+)=(.+)")
  set(${CMAKE_MATCH_1} ${CMAKE_MATCH_2})
  list(APPEND settings ${CMAKE_MATCH_1})
  set(optimisation -O0)
endif()
list(REMOVE_DUPLICATES settings)
set(text "")
foreach(setting IN LISTS settings)
  string(APPEND text "#define ${setting} ${${setting}}\n")
endforeach()
file(WRITE run.pml "${text}#include \"${CMAKE_CURRENT_LIST_DIR}/${MODEL}.pml\"\n")

execute_process(COMMAND ${SPIN} -a run.pml COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND ${COMPILER} ${optimisation} -w -DSAFETY -DNOREDUCE -o pan pan.c COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND ./pan -b -n -w21 OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
message("${output}")

if(FAULT)
  if(NOT output MATCHES "assertion violated ${BREAKS} ")
    message(FATAL_ERROR "${FAULT} should have broken ${BREAKS}")
  endif()
elseif(NOT output MATCHES "errors: 0\n" OR output MATCHES "Search not completed")
  message(FATAL_ERROR "The model does not hold. To see how, run `spin -t -p run.pml` in ${CMAKE_CURRENT_BINARY_DIR}")
endif()
