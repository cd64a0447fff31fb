#pragma once

#include "voxfit/commands/session.h"

namespace voxfit {

// A plan as JSON and as a table. If it does not fit, the reply has the status and the error for that.
// `with_alternatives` adds the costliest examples, and what other budgets would buy.
Reply report_plan(const Session& session, const Plan& plan, bool with_alternatives);

}  // namespace voxfit
