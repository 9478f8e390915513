# Deterministic simulation. All ranks take turns in one thread, which leaves ThreadSanitizer nothing to see.
if(PLAIT_SANITIZE MATCHES thread)
  return()
endif()

include(../mock/mock.cmake)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(simulation_objects OBJECT ${sources} ../mock/fiber.c ../mock/plain_tls.c)
target_include_directories(simulation_objects PRIVATE .)
target_compile_options(simulation_objects PRIVATE -O2)
target_link_libraries(simulation_objects PUBLIC plait_inner)
mock_program_calls(simulated_calls simulation_objects)

add_executable(simulate)
target_link_libraries(simulate PRIVATE simulation_objects simulated_calls)

if(PLAIT_SANITIZE)
  add_test(NAME simulation.seeds COMMAND simulate --first 1000001 --runs 400 --most-ranks 16)
  return()
endif()
add_test(NAME simulation.seeds COMMAND simulate --runs 2000 --complete)
# Each of these seeds once showed a rare bug. A seed fixes the job and its faults, but the interleaving of threads also
# depends on the library's code. So they run the same rare jobs as then, and need not reach the same race. The long form
# searches for the races themselves.
foreach(seed IN ITEMS 5004 10582 11444 15581 21834 28899 35356 42294 52252 53785 68647 76378 82811 87133 96016 97626
                       151490)
  add_test(NAME simulation.seed_${seed} COMMAND simulate --first ${seed} --runs 1 --jobs 1)
endforeach()
add_test(NAME simulation.earlier_runs_change_nothing COMMAND simulate --runs 150 --most-ranks 16 --twice)
add_test(NAME simulation.replay COMMAND ${CMAKE_COMMAND} -DSIMULATE=$<TARGET_FILE:simulate> -P
                                        ${CMAKE_CURRENT_SOURCE_DIR}/replay.cmake)

add_custom_target(long-simulation COMMAND simulate --runs 100000 --complete USES_TERMINAL)
add_custom_target(long-mutations)

# Builds the simulation with one bug planted in a copy of a source file, and tests that some seed shows the violation.
# The linker takes the copy's object in place of the library's. Small jobs show each of these bugs, and are quick.
function(plant name point violation new)
  set(copy ${CMAKE_CURRENT_BINARY_DIR}/mutants/${name}.c)
  add_custom_command(OUTPUT ${copy} DEPENDS mutate.cmake DEPFILE ${copy}.d VERBATIM
                     COMMAND ${CMAKE_COMMAND} -DPOINT=${point} -DNEW=${new} -DCOPY=${copy} -P
                             ${CMAKE_CURRENT_SOURCE_DIR}/mutate.cmake)
  add_executable(mutant_${name} ${copy})
  target_compile_options(mutant_${name} PRIVATE -O0 -w)
  target_link_libraries(mutant_${name} PRIVATE simulation_objects simulated_calls)
  set_target_properties(mutant_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY mutants EXCLUDE_FROM_ALL ${rare})
  set(search mutant_${name} --find "${violation}" --most-ranks 8 --failures 1000 ${ARGN})
  if(rare)
    add_custom_target(find_${name} COMMAND ${search} --runs 100000 VERBATIM)
    add_dependencies(long-mutations find_${name})
  else()
    add_test(NAME simulation.finds.${name} COMMAND ${search} --runs 10000)
  endif()
endfunction()

set(rare OFF)
include(mutations.cmake)
