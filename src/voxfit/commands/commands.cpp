#include "voxfit/commands/commands.h"

#include "voxfit/commands/verbs.h"

namespace voxfit {

Reply run_command(const Request& request, const Host& host) {
  struct Verb {
    Reply (*run)(const Request&, const Host&);
    bool takes_words;
  };
  static const std::map<std::string, Verb> commands{
      {"check", {verbs::check, false}},          {"plan", {verbs::plan, false}},
      {"train", {verbs::train, false}},          {"eval", {verbs::eval, false}},
      {"transcribe", {verbs::transcribe, true}}, {"generate", {verbs::generate, true}},
      {"embed", {verbs::embed, true}},           {"export", {verbs::export_model, false}},
      {"locate", {verbs::locate, false}}};
  const auto failed = [](int status, const std::exception& error) {
    return Reply{status, {{"error", error.what()}}, ""};
  };
  try {
    if (!commands.contains(request.command))
      throw InputError("There is no command named ", request.command, ".");
    if (!request.given.empty() && !commands.at(request.command).takes_words) {
      throw InputError("`voxfit ", request.command, "` takes settings as key=value, but got ",
                       request.given.front(), ".");
    }
    return commands.at(request.command).run(request, host);
  } catch (const FaultyData& error) {
    Reply reply;
    verbs::add_faults(error, reply);
    return reply;
  } catch (const InputError& error) {
    return failed(kBadInput, error);
  } catch (const DoesNotFit& error) {
    return failed(kDoesNotFit, error);
  } catch (const OutOfMemory& error) {
    return failed(kDoesNotFit, Error("Out of memory before the first step: ", error.what(),
                                     ". Something else has taken memory that was free."));
  } catch (const WorkerLost& error) {
    return {kFailed, {{"error", error.what()}, {"worker_lost", true}}, ""};
  } catch (const Error& error) {
    return failed(kFailed, error);
  } catch (const std::filesystem::filesystem_error& error) {
    return failed(kFailed, Error(error.path1().string(), ": ", error.code().message(), "."));
  }
}

}  // namespace voxfit
