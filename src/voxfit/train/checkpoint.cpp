#include "voxfit/train/checkpoint.h"

#include "voxfit/base/checksum.h"
#include "voxfit/train/json_files.h"
#include "voxfit/train/safetensors.h"

namespace voxfit {

namespace {

// Version 1 states no version, and has no checksums.
constexpr int kVersion = 2;

constexpr const char* kWeightsFile = "model.safetensors";
constexpr const char* kMomentsFile = "optimizer.safetensors";
constexpr const char* kStateFile = "state.json";
constexpr const char* kChecksumsFile = "checksums.json";

}  // namespace

Path Checkpoint::weights() const { return folder_ / kWeightsFile; }

std::string Checkpoint::damage(bool with_moments) const try {
  const bool has_version =
      with_json(folder_ / kStateFile, [](const Json& state) { return state.contains("version"); });
  if (!has_version && !exists(folder_ / kChecksumsFile)) return "";
  return with_json(folder_ / kChecksumsFile, [&](const Json& checksums) -> std::string {
    for (const char* name : {kStateFile, kWeightsFile, kMomentsFile}) {
      if ((with_moments || name != std::string_view(kMomentsFile)) &&
          checksums.at("crc32").at(name) != checksum_of(folder_ / name))
        return concat((folder_ / name).string(),
                      ": is damaged: its checksum is not the one that it was saved with.");
    }
    return "";
  });
} catch (const InputError& error) {
  return error.what();
}

TrainingState Checkpoint::read_state() const {
  return with_json(folder_ / kStateFile, [&](const Json& state) {
    if (state.value("version", 1) > kVersion)
      throw InputError(folder_.string(), ": was saved by a newer voxfit. Upgrade.");
    const Json& plan = state.at("plan");
    const Json change = state.value("block_change", Json::object());
    return TrainingState{{state.at("step"), state.at("examples_consumed")},
                         state.at("updates"),
                         state.at("loss_scale"),
                         state.at("steps_at_scale"),
                         state.at("data_fingerprint"),
                         state.value("block", int64_t{0}),
                         {change.value("epoch", int64_t{-1}), change.value("old_block", int64_t{0}),
                          change.value("shift", int64_t{0})},
                         plan.at("basis"),
                         {plan.at("room"), plan.at("ceiling"), plan.at("input_bytes")}};
  });
}

void Checkpoint::read_tensors(const Parameters& parameters, const Optimizer& optimizer) const {
  read_safetensors(weights(), parameters.stored(parameters.weights()));
  optimizer.read_moments(folder_ / kMomentsFile, false);
}

void Checkpoint::write(const TrainingState& state, const Parameters& parameters,
                       const Optimizer& optimizer) const {
  write_weights(weights(), parameters);
  optimizer.write_moments(folder_ / kMomentsFile);
  const BlockChange& change = state.block_change;
  write_json(
      folder_ / kStateFile,
      {{"version", kVersion},
       {"step", state.progress.steps},
       {"examples_consumed", state.progress.consumed},
       {"updates", state.updates},
       {"loss_scale", state.loss_scale},
       {"steps_at_scale", state.steps_at_scale},
       {"data_fingerprint", state.data_fingerprint},
       {"block", state.block},
       {"block_change", {{"epoch", change.epoch}, {"old_block", change.old_block}, {"shift", change.shift}}},
       {"plan",
        {{"basis", state.plan_basis},
         {"room", state.limits.room},
         {"ceiling", state.limits.ceiling},
         {"input_bytes", state.limits.input_bytes}}}});
  Json checksums;
  for (const char* name : {kWeightsFile, kMomentsFile, kStateFile})
    checksums["crc32"][name] = checksum_of(folder_ / name);
  write_json(folder_ / kChecksumsFile, checksums);
}

}  // namespace voxfit
