// The one binding: it exposes the table of kernels, and copies Python values into their arguments.
#include <pybind11/pybind11.h>

#include "common/kernel.h"
#include "common/registry.h"

namespace py = pybind11;
using namespace stg;

namespace {

template <class T>
void put(char* slot, T value) {
  memcpy(slot, &value, sizeof value);
}

void call(size_t index, const py::list& values, int threads, uintptr_t stream) {
  const KernelEntry& kernel = kernel_table().at(index);
  if (values.size() != kernel.fields.size()) throw py::type_error("expected one value per field");
  char args[kMaxArgsBytes] = {};
  size_t position = 0;
  for (const py::handle value : values) {
    const Field& field = kernel.fields[position++];
    char* slot = args + field.offset;
    switch (field.kind) {
      case FieldKind::pointer: put(slot, value.cast<uintptr_t>()); break;
      case FieldKind::real: put(slot, value.cast<double>()); break;
      case FieldKind::flag: put(slot, value.cast<bool>()); break;
      case FieldKind::integer:
      case FieldKind::dtype: put(slot, value.cast<int64_t>()); break;
    }
  }
  py::gil_scoped_release release;
  kernel.run(args, Context{threads, reinterpret_cast<void*>(stream)});
}

// {(name, target): (index, field names, [(kind, element), ...])}
py::dict describe_kernels() {
  const char* kinds[] = {"pointer", "integer", "real", "flag", "dtype"};
  py::dict kernels;
  size_t index = 0;
  for (const KernelEntry& kernel : kernel_table()) {
    py::list fields;
    for (const Field& field : kernel.fields) {
      fields.append(py::make_tuple(kinds[int(field.kind)], field.element));
    }
    kernels[py::make_tuple(kernel.name, kernel.target)] =
        py::make_tuple(index++, kernel.field_names, fields);
  }
  return kernels;
}

}  // namespace

PYBIND11_MODULE(STG_MODULE, module) {
  py::list targets;
  for (const std::string& target : usable_targets()) targets.append(target);
  module.attr("targets") = targets;
  module.attr("kernels") = describe_kernels();
  module.attr("stamp") = source_stamp();
#ifdef STG_CUDA_BUILD
  module.attr("build") = STG_CUDA_BUILD;
#endif
#ifdef _OPENMP
  module.attr("openmp") = true;
#else
  module.attr("openmp") = false;
#endif
  module.def("call", &call);
}
