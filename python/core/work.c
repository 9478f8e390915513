/* Waits for asynchronous calls, runs their callbacks, and releases their arrays. */
#include "work.h"

#include "module.h"

#include <math.h>

static PyTypeObject *work_type;

work_object *work_create(bool is_batch) {
  work_object *self = PyObject_Malloc(sizeof *self);
  if (!self)
    return (work_object *)PyErr_NoMemory();
  *self = (work_object){.status = PLAIT_PENDING, .end = &self->calls, .owners = 1, .is_batch = is_batch};
  return (work_object *)PyObject_Init(&self->ob_base, work_type);
}

void work_note_start(work_object *self) {
  for (const call *next = self->calls; next; next = next->next)
    if (call_is_collective(next))
      next->group->last_collective = self;
}

static PyObject *results_of(const work_object *self) {
  if (!self->is_batch)
    return call_result(self->calls);
  PyObject *results = PyList_New(0);
  for (const call *next = self->calls; results && next; next = next->next) {
    PyObject *result = call_result(next);
    if (!result || PyList_Append(results, result) != 0)
      Py_CLEAR(results);
    Py_XDECREF(result);
  }
  return results;
}

void work_finish(work_object *self, plait_status status) {
  if (self->status != PLAIT_PENDING || status == PLAIT_PENDING)
    return;
  /* No other thread may run until the outputs are complete, so this keeps the GIL and runs no Python code. */
  for (const call *next = self->calls; next; next = next->next) {
    if (next->out.is_copied && !status)
      array_write_back(&next->out);
    if (next->group->last_collective == self)
      next->group->last_collective = NULL;
  }
  PyObject *type, *error, *traceback;
  PyErr_Fetch(&type, &error, &traceback);
  bool collects_garbage = PyGC_Disable();
  self->outcome = status ? PyBytes_FromString(plait_last_error()) : results_of(self);
  self->status = status;
  if (collects_garbage)
    PyGC_Enable();
  PyErr_Clear(); /* outcome_of reports the lack of memory */
  for (call *ended; (ended = self->calls);) {
    self->calls = ended->next;
    call_release(ended);
    PyMem_Free(ended);
  }
  PyErr_Restore(type, error, traceback);
}

static PyObject *outcome_of(const work_object *self) {
  if (!self->outcome)
    return PyErr_NoMemory();
  if (self->status)
    raise_status(self->status, PyBytes_AsString(self->outcome));
  return self->status ? NULL : Py_NewRef(self->outcome);
}

static void disown(work_object *self) {
  if (--self->owners > 0)
    return;
  plait_work_release(self->handle);
  Py_XDECREF(self->outcome);
  PyObject_Free(self);
  Py_DECREF((PyObject *)work_type);
}

static bool check_handle(const work_object *self) {
  if (!self->handle)
    return RAISE(RuntimeError, "a batch starts only when its with statement ends");
  return (self->waiters >= 0 || RAISE(RuntimeError, "wait_any is already waiting for this work")) &&
         check_not_in_reduction();
}

bool work_await(work_object *self, double seconds) {
  if (self->status != PLAIT_PENDING)
    return true;
  if (!check_handle(self))
    return false;
  plait_status status;
  self->owners++;
  self->waiters++;
  WITHOUT_GIL(status = seconds > 0 ? plait_work_wait_for(self->handle, seconds) : plait_work_test(self->handle));
  self->waiters--;
  work_finish(self, status);
  disown(self);
  return !PyErr_Occurred();
}

typedef struct callback {
  work_object *work;
  PyObject *function; /* NULL for work that the program has dropped */
} callback;

static void run_callback(void *argument, plait_status status) {
  PyGILState_STATE gil = PyGILState_Ensure();
  callback *self = argument;
  work_finish(self->work, status);
  if (self->function) {
    PyObject *result = PyObject_CallFunctionObjArgs(self->function, self->work, NULL);
    if (!result)
      PyErr_WriteUnraisable(self->function);
    Py_XDECREF(result);
    Py_DECREF(self->function);
    Py_DECREF(&self->work->ob_base);
  } else {
    disown(self->work);
  }
  PyMem_Free(self);
  unfinished_tasks--;
  PyGILState_Release(gil);
}

/* The callback takes over the caller's references. */
static plait_status add_callback(work_object *self, PyObject *function) {
  callback *added = PyMem_Malloc(sizeof *added);
  if (!added)
    return plait_fail(PLAIT_ERROR_RESOURCE, "out of memory");
  *added = (callback){self, function};
  plait_status status;
  unfinished_tasks++;
  self->owners++;
  self->waiters++;
  WITHOUT_GIL(status = (function ? plait_work_on_completion : plait_work_observe)(self->handle, run_callback, added));
  self->waiters--;
  disown(self);
  if (status) {
    unfinished_tasks--;
    PyMem_Free(added);
  }
  return status;
}

static void dealloc(PyObject *object) {
  work_object *self = (work_object *)object;
  if (self->status != PLAIT_PENDING) {
    disown(self);
    return;
  }
  PyObject *type, *error, *traceback;
  PyErr_Fetch(&type, &error, &traceback);
  plait_status status = self->handle ? PLAIT_PENDING : PLAIT_ERROR_ABORTED;
  if (self->handle && check_not_in_reduction())
    WITHOUT_GIL(status = plait_work_peek(self->handle)); /* the program has not seen a failure */
  work_finish(self, status);
  if (self->status == PLAIT_PENDING)
    (void)add_callback(self, NULL); /* if that fails, the arrays are never released */
  else
    disown(self);
  PyErr_Restore(type, error, traceback);
}

static PyObject *wait_one(work_object *self, PyObject *const *given, Py_ssize_t positional, PyObject *keywords) {
  double seconds = INFINITY;
  Py_ssize_t count = positional + (keywords ? PyTuple_Size(keywords) : 0);
  if (count > 1 || (count > positional && PyUnicode_CompareWithASCIIString(PyTuple_GetItem(keywords, 0), "timeout")))
    return PyErr_Format(PyExc_TypeError, "plait: wait() takes only the argument 'timeout'");
  if ((count && !to_seconds(given[0], &seconds)) || !work_await(self, seconds))
    return NULL;
  return self->status == PLAIT_PENDING
             ? PyErr_Format(PyExc_TimeoutError, "plait: the work has not ended within %R s, and goes on", given[0])
             : outcome_of(self);
}

bool work_has_succeeded(const work_object *self) {
  PyObject *result = outcome_of(self);
  Py_XDECREF(result);
  return result;
}

static PyObject *test(work_object *self, PyObject *Py_UNUSED(nothing)) {
  if (!work_await(self, 0))
    return NULL;
  return self->status == PLAIT_PENDING || work_has_succeeded(self) ? PyBool_FromLong(self->status == PLAIT_OK) : NULL;
}

static PyObject *add_done_callback(work_object *self, PyObject *function) {
  if (!PyCallable_Check(function))
    return PyErr_Format(PyExc_TypeError, "plait: the callback %R cannot be called", function);
  if (!work_await(self, 0))
    return NULL;
  if (self->status != PLAIT_PENDING) {
    PyObject *result = PyObject_CallFunctionObjArgs(function, self, NULL);
    Py_XDECREF(result);
    return none_if(result);
  }
  Py_INCREF(&self->ob_base);
  plait_status status = add_callback(self, Py_NewRef(function));
  if (status) {
    Py_DECREF(function);
    Py_DECREF(&self->ob_base);
  }
  return none_if(check(status));
}

static PyObject *await(PyObject *self) {
  PyObject *module = PyImport_ImportModule("plait._asyncio");
  PyObject *iterator = module ? PyObject_CallMethod(module, "until_ended", "O", self) : NULL;
  Py_XDECREF(module);
  return iterator;
}

/* A tuple, so that no other thread can change it. */
static PyObject *to_works(PyObject *given) {
  PyObject *works = PyList_Check(given) ? PyList_AsTuple(given) : PySequence_Tuple(given);
  for (Py_ssize_t i = 0, count = works ? PyTuple_Size(works) : 0; works && i < count; i++)
    if (!Py_IS_TYPE(PyTuple_GetItem(works, i), work_type)) {
      (void)RAISE(TypeError, "%R is not the Work of an asynchronous call", PyTuple_GetItem(works, i));
      Py_CLEAR(works);
    }
  return works;
}

static work_object *work_at(PyObject *works, Py_ssize_t index) { return (work_object *)PyTuple_GetItem(works, index); }

static PyObject *wait_all(PyObject *Py_UNUSED(module), PyObject *given) {
  PyObject *works = to_works(given);
  if (!works)
    return NULL;
  Py_ssize_t count = PyTuple_Size(works);
  bool ok = true;
  for (Py_ssize_t i = 0; ok && i < count; i++)
    ok = work_await(work_at(works, i), INFINITY);
  PyObject *results = ok ? PyList_New(count) : NULL;
  for (Py_ssize_t i = 0; results && i < count; i++) {
    PyObject *result = outcome_of(work_at(works, i));
    if (!result || PyList_SetItem(results, i, result) != 0)
      Py_CLEAR(results);
  }
  Py_DECREF(works);
  return results;
}

/* plait_wait_any releases the handle that it has waited for, so meanwhile no other thread may use any of them. */
static bool await_any(PyObject *works, size_t count, size_t *index) {
  plait_work **handles = (plait_work **)PyMem_Calloc(count, sizeof(plait_work *));
  if (!handles)
    return PyErr_NoMemory();
  size_t taken = 0;
  for (work_object *next; taken < count && check_handle(next = work_at(works, (Py_ssize_t)taken)); taken++) {
    if (next->waiters > 0 && !RAISE(RuntimeError, "another thread is waiting for work that wait_any was given"))
      break;
    next->waiters = -1;
    handles[taken] = next->handle;
  }
  plait_status status = PLAIT_OK;
  if (taken == count)
    WITHOUT_GIL(status = plait_wait_any(handles, count, index));
  for (size_t i = 0; i < taken; i++) {
    work_at(works, (Py_ssize_t)i)->waiters = 0;
    work_at(works, (Py_ssize_t)i)->handle = handles[i];
  }
  PyMem_Free((void *)handles);
  if (*index == count)
    return check(status);
  work_finish(work_at(works, (Py_ssize_t)*index), status);
  return !PyErr_Occurred();
}

static PyObject *wait_any(PyObject *Py_UNUSED(module), PyObject *given) {
  PyObject *works = to_works(given);
  if (!works)
    return NULL;
  size_t count = (size_t)PyTuple_Size(works), index = 0;
  while (index < count && work_at(works, (Py_ssize_t)index)->status == PLAIT_PENDING)
    index++;
  bool ok = (count > 0 || RAISE(ValueError, "wait_any was given no work")) &&
            (index < count || await_any(works, count, &index)) && work_has_succeeded(work_at(works, (Py_ssize_t)index));
  Py_DECREF(works);
  return ok ? PyLong_FromSize_t(index) : NULL;
}

bool work_add_type(PyObject *module) {
  static PyMethodDef methods[] = {
      {"wait", FUNCTION(wait_one), METH_FASTCALL | METH_KEYWORDS,
       "wait($self, timeout=None)\n--\n\nBlocks until the call has ended, and returns or raises as its blocking form "
       "does. After timeout seconds it raises TimeoutError, and the call goes on."},
      {"test", FUNCTION(test), METH_NOARGS,
       "test($self, /)\n--\n\nWhether the call has ended. Raises its error if it has failed."},
      {"add_done_callback", FUNCTION(add_done_callback), METH_O,
       "add_done_callback($self, function, /)\n--\n\nCalls function(work) once the call has ended: on a thread of "
       "plait's, or at once if it has ended already."},
      {"__class_getitem__", Py_GenericAlias, METH_O | METH_CLASS, NULL},
      {0},
  };
  static PyMethodDef functions[] = {
      {"wait_all", wait_all, METH_O,
       "wait_all(works, /)\n--\n\nBlocks until all have ended. Returns their results, or raises the first one's "
       "error."},
      {"wait_any", wait_any, METH_O,
       "wait_any(works, /)\n--\n\nBlocks until one has ended. Returns its index, or raises its error."},
      {0},
  };
  PyType_Slot slots[] = {{Py_tp_dealloc, dealloc},
                         {Py_tp_methods, methods},
                         {Py_am_await, await},
                         {Py_tp_doc, "An asynchronous call, or a batch. A coroutine may await it."},
                         {0}};
  PyType_Spec spec = {"plait.Work", sizeof(work_object), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                      slots};
  return (work_type = add_type(module, &spec)) && PyModule_AddFunctions(module, functions) == 0;
}
