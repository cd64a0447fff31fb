#pragma once

#include "in_python.h"
#include "voxfit/task/own_model.h"

namespace voxfit {

// Over a voxfit.lent_model.LentModel, which outlives it.
std::unique_ptr<OwnModel> own_model_of(py::handle lent);

}  // namespace voxfit
