/* Runs a kernel for a caller whose floating-point mode is not the default. */
#include "kernel/mode.h"

/* Compilers move arithmetic across a change of mode, but not out of a function that they cannot see. */
__attribute__((noinline)) void run_in_default_float_mode(kernel_function *kernel, const kernel_task *task) {
  uint64_t callers = float_mode();
  set_float_mode(FLOAT_MODE_DEFAULT);
  kernel(task);
  set_float_mode(callers);
}
