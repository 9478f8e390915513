# Reads the models' memory orders and switches from the C source into the variables that `settings` lists, so that
# weakening the source weakens the models.

function(read_function file name result)
  file(READ ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../../src/${file} text)
  if(NOT text MATCHES "\n[a-z][^\n]*[ *]${name}\\([^;{]*{(.*)")
    message(FATAL_ERROR "src/${file} does not define ${name}; bring tests/model up to date")
  endif()
  set(rest "${CMAKE_MATCH_1}")
  if(rest MATCHES "^\n")
    string(FIND "${rest}" "\n}" end)
  else()
    string(FIND "${rest}" "\n" end)
  endif()
  string(SUBSTRING "${rest}" 0 ${end} body)
  set(${result} "${body}" PARENT_SCOPE)
endfunction()

# The memory order of the first statement in the function that matches the pattern.
function(order setting file name pattern)
  read_function(${file} ${name} body)
  if(NOT body MATCHES "${pattern}[^;]*memory_order_([a-z_]+)")
    message(FATAL_ERROR "${name} in src/${file} has no atomic access like '${pattern}'; if that is right, "
                        "bring tests/model up to date")
  endif()
  set(${setting} ${CMAKE_MATCH_1} PARENT_SCOPE)
  set(settings ${settings} ${setting} PARENT_SCOPE)
endfunction()

# Whether the function has something that matches the pattern.
function(switch setting file name pattern)
  read_function(${file} ${name} body)
  set(${setting} false PARENT_SCOPE)
  if(body MATCHES "${pattern}")
    set(${setting} true PARENT_SCOPE)
  endif()
  set(settings ${settings} ${setting} PARENT_SCOPE)
endfunction()

set(pair link/shm/pair.c)

order(PUBLISH ${pair} publish "->stamp,")
order(RECEIVE ${pair} receive "->stamp,")
order(CONSUME ${pair} receive "->consumed,")
order(TAKE_CELLS ${pair} has_cell "->consumed,")
order(HAND_BACK ${pair} hand_back_spare_slots "own->handed_back,")
order(TAKE_SLOTS ${pair} take_back_slots "other->handed_back,")
switch(COUNTS_HANDED_BACK ${pair} receive "take_back_slots.*hand_back_spare_slots")

order(ARM ${pair} arm "->sleep,")
order(DISARM ${pair} disarm "->sleep,")
order(PEEK_FLAG ${pair} wake "atomic_load")
order(TAKE_FLAG ${pair} wake "atomic_exchange")
order(ARM_FENCE engine/scheduler.c engine_arm "->arm\\(.*atomic_thread_fence")
order(FLUSH_FENCE engine/scheduler.c engine_flush "atomic_thread_fence")
switch(LOOKS_AGAIN engine/driver.c drive "engine_arm.*engine_sweep")

order(NOTE_RECALL ${pair} recall "->recalled")
order(COUNT_RECALL ${pair} recall "atomic_store_explicit\\(&own->recall_count")
order(RECALL_FENCE ${pair} recall "atomic_store.*atomic_thread_fence")
order(CHECK_FENCE ${pair} check_loan "atomic_thread_fence")
order(READ_COUNT ${pair} check_loan "count = atomic_load")
order(READ_ENTRY ${pair} check_loan "->recalled")
order(READ_COUNT_AGAIN ${pair} check_loan "return atomic_load")
