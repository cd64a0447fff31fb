#pragma once

#include "voxfit/commands/commands.h"
#include "voxfit/commands/session.h"

namespace voxfit::verbs {

// The commands behind run_command(). What the user can put right, they throw as an Error.

Reply check(const Request& request, const Host& host);
Reply plan(const Request& request, const Host& host);
Reply train(const Request& request, const Host& host);

Reply eval(const Request& request, const Host& host);
Reply transcribe(const Request& request, const Host& host);
Reply generate(const Request& request, const Host& host);
Reply embed(const Request& request, const Host& host);
Reply locate(const Request& request, const Host& host);  // a run's settings, and its file of weights
Reply export_model(const Request& request, const Host& host);

// Gives a reply the status, the error and the list for these.
void add_faults(const FaultyData& error, Reply& reply);

}  // namespace voxfit::verbs
