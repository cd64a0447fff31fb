#include "voxfit/commands/verbs.h"

namespace voxfit::verbs {

void add_faults(const FaultyData& error, Reply& reply) {
  reply.status = kBadInput;
  reply.result["error"] = error.what();
  for (const Fault& fault : error.faults)
    reply.result["faults"].push_back(
        {{"file", fault.file}, {"line", fault.line}, {"message", fault.message}});
}

Reply check(const Request& request, const Host& host) {
  Reply reply{.result = {{"examples", 0}, {"seconds", 0}, {"faults", Json::array()}}};
  Session session(request, host);
  std::vector<Fault> faults;
  try {
    session.open_training_data(request.run);
    faults = session.faults();
  } catch (const InputError& error) {
    faults.push_back(
        {(session.training ? session.options.valid : session.options.train).string(), 0, error.what()});
  }
  for (const Dataset* dataset : {session.training.get(), session.other.get()}) {
    if (dataset == nullptr) continue;
    double seconds = 0;
    for (int64_t example = 0; example < dataset->size(); ++example) seconds += dataset->seconds(example);
    (dataset == session.training.get() ? reply.result : reply.result["valid"])
        .update({{"examples", dataset->size()}, {"seconds", seconds}});
    const std::string amount = dataset->block() > 0 ? concat(" blocks of ", dataset->block(), " from ",
                                                             dataset->text_length(), " tokens")
                                                    : " examples, " + format_seconds(seconds);
    reply.text += concat(reply.text.empty() ? "" : "\n", dataset->name(), ": ", dataset->size(), amount);
  }
  if (faults.empty()) {
    reply.text += "\nNo faults.";
  } else {
    add_faults(FaultyData(std::move(faults)), reply);
  }
  return reply;
}

}  // namespace voxfit::verbs
