#pragma once

#include <pybind11/pybind11.h>

#include "voxfit/base/error.h"

namespace py = pybind11;

namespace voxfit {

// Runs Python from C++. A ValueError there is the user's fault.
template <class Body>
auto in_python(Body body) {
  const py::gil_scoped_acquire lock;
  try {
    return body();
  } catch (py::error_already_set& error) {
    if (error.matches(PyExc_ValueError)) throw InputError(std::string(py::str(error.value())));
    throw;
  }
}

}  // namespace voxfit
