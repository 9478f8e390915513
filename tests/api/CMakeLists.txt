# Tests of the public API: one program for each source file here. A program's argument picks tests, as in "*timeout*".

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(api_support OBJECT ${support_sources})
target_include_directories(api_support PUBLIC support)
target_link_libraries(api_support PUBLIC plait PkgConfig::CMOCKA Threads::Threads m)
target_compile_options(api_support INTERFACE -Wundef)

set(topics collectives algorithms values messages batches groups streams timeouts mismatches endings startup
           arguments settings tuning priority agreement random tracing meshes embeddings embedding_rules checkpoints counters
           strides growth progress matching waits reductions wire_formats conformance)
if(PLAIT_SANITIZE MATCHES thread)
  # ThreadSanitizer sees only one process, so these builds leave out the tests that need several.
  target_compile_definitions(api_support PUBLIC RANKS_ARE_THREADS=true)
else()
  target_compile_definitions(api_support PUBLIC RANKS_ARE_THREADS=false)
  list(APPEND topics deaths recovery growth_faults surroundings descriptors huge connections healing encryption
       checkpoint_io shared_memory)
  if(NOT PLAIT_TEST_GPU) # a GPU's machine may lack libfabric
    list(APPEND topics fabric)
  endif()
  # AddressSanitizer's own mappings do not fit under a limit on memory.
  if(NOT PLAIT_SANITIZE MATCHES address)
    list(APPEND topics memory)
  endif()
  execute_process(COMMAND unshare --user --map-root-user --mount mount -t tmpfs tmpfs /dev/shm
                  RESULT_VARIABLE refused OUTPUT_QUIET ERROR_QUIET)
  if(refused)
    message(WARNING "This system allows no mount namespaces, so the tests of files and of the default secret are left out")
  else()
    list(APPEND topics files default_secret)
  endif()
endif()

add_custom_target(api_tests)
foreach(topic IN LISTS topics)
  add_executable(test_api_${topic} ${topic}.c)
  target_link_libraries(test_api_${topic} PRIVATE api_support)
  add_dependencies(api_tests test_api_${topic})
  add_test(NAME api.${topic} COMMAND test_api_${topic})
endforeach()
target_link_libraries(test_api_tracing PRIVATE plait::jansson)
target_compile_definitions(test_api_tuning PRIVATE VERSION_1="${CMAKE_CURRENT_SOURCE_DIR}/version_1.tuning")
target_link_libraries(test_api_checkpoints PRIVATE plait::jansson)
target_compile_definitions(test_api_checkpoints PRIVATE VERSION_1="${CMAKE_CURRENT_SOURCE_DIR}/checkpoint_version_1")

if(fabric IN_LIST topics)
  find_library(PLAIT_TEST_LIBFABRIC fabric REQUIRED)
  add_library(fabric_stand_in SHARED fabric_stand_in.c)
  target_compile_definitions(fabric_stand_in PRIVATE REAL_LIBRARY="${PLAIT_TEST_LIBFABRIC}")
  set_target_properties(fabric_stand_in PROPERTIES OUTPUT_NAME fabric SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY stand_in)
  add_dependencies(test_api_fabric fabric_stand_in)
  target_compile_definitions(test_api_fabric PRIVATE STAND_IN="$<TARGET_FILE:fabric_stand_in>"
                                                     HAS_NAMESPACES=$<NOT:$<BOOL:${refused}>>)
  set_tests_properties(api.fabric PROPERTIES ENVIRONMENT FI_PROVIDER=tcp)
endif()

# The same programs over the other topologies of support/topology.c. The sanitizers, being slow, take a share.
if(PLAIT_SANITIZE)
  set(over_tcp endings priority)
  set(over_hosts values batches mismatches deaths recovery growth random)
  set(over_sockets messages random)
  set(over_ofi conformance)
else()
  set(over_tcp collectives strides algorithms values messages batches mismatches endings deaths recovery priority random
               progress)
  set(over_hosts collectives algorithms values messages batches groups streams timeouts mismatches endings startup
                 deaths agreement recovery growth growth_faults surroundings descriptors memory random tuning meshes strides
                 matching waits reductions conformance)
  set(over_hosts_tcp values random checkpoints)
  set(over_ofi conformance collectives values messages batches groups streams timeouts mismatches endings deaths
               agreement recovery growth growth_faults priority progress random strides matching wire_formats)
  set(over_subslices collectives)
  set(over_sockets messages matching deaths priority random)
endif()
foreach(topology IN ITEMS tcp hosts hosts_tcp sockets subslices ofi)
  foreach(topic IN LISTS over_${topology})
    if(topic IN_LIST topics)
      add_test(NAME api.${topology}.${topic} COMMAND test_api_${topic})
      set_tests_properties(api.${topology}.${topic} PROPERTIES ENVIRONMENT
                           "PLAIT_TEST_TOPOLOGY=${topology};FI_PROVIDER=tcp")
    endif()
  endforeach()
endforeach()

# This program checks its resident memory, which includes the freed blocks that AddressSanitizer holds back.
if(PLAIT_SANITIZE MATCHES address)
  set_tests_properties(api.healing PROPERTIES ENVIRONMENT ASAN_OPTIONS=quarantine_size_mb=4)
endif()

# Hundreds of ranks would starve the tests beside them, and gigabytes must not add up. The cost makes ctest
# start with these, while `make test` is still building the Python package and runs no other tests.
get_property(tests DIRECTORY PROPERTY TESTS)
list(FILTER tests INCLUDE REGEX "surroundings|huge")
if(tests)
  set_tests_properties(${tests} PROPERTIES RUN_SERIAL ON COST 10000)
endif()
