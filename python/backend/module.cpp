// The extension module plait._C. PyTorch's own bindings of c10d::Backend supply the methods.
#include "backend.h"

#include <pybind11/pybind11.h>

PYBIND11_DECLARE_HOLDER_TYPE(T, c10::intrusive_ptr<T>, true)

PYBIND11_MODULE(_C, module) {
  namespace py = pybind11;
  using plait::Backend;
  const py::call_guard<py::gil_scoped_release> without_gil;

  const py::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>> backend(module, "Backend");
  module.def(
      "create_backend",
      [](const c10d::DistributedBackendOptions &options, const Backend *world) {
        return c10::make_intrusive<Backend>(options, world);
      },
      without_gil);
  module.def(
      "leave_all_groups", [] { plait::Process::current().prepare_to_exit(); }, without_gil);
}
