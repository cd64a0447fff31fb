#include "voxfit/commands/plan_report.h"

#include <iomanip>

#include "voxfit/memory/card.h"

namespace voxfit {
namespace {

struct Part {
  const char* key;
  const char* label;
  int64_t bytes;
  const char* source;
};

constexpr const char* kCounted = "counted in a dry run";
constexpr const char* kEstimated = "estimated";

std::vector<Part> parts_of(const Plan& plan, Device device, bool measured) {
  std::vector<Part> parts{
      {"weights", "weights", plan.fixed.weights, kCounted},
      {"gradients", "gradients", plan.fixed.gradients, kCounted},
      {"optimizer", "optimizer", plan.moments_on_host ? 0 : plan.fixed.optimizer,
       plan.moments_on_host ? "in host memory" : (plan.fixed.sharded ? "this worker's shard" : kCounted)},
      {"activations", "activations", plan.limits.ceiling,
       measured ? "measured on small micro-batches" : kCounted}};
  if (device == Device::kCpu) {
    parts.push_back({"inputs", "loader's buffers", plan.inputs, "counted"});
    parts.push_back({"process", "the process itself", plan.fixed.process,
                     "measured now, plus an estimate of its growth"});
  } else {
    parts.push_back({"allocator", "allocator's slack", plan.allocator_slack, kEstimated});
    parts.push_back({"context", "CUDA context", plan.fixed.card, kEstimated});
  }
  return parts;
}

std::string row(const std::string& label, int64_t bytes, const std::string& remark) {
  return concat("  ", std::left, std::setw(20), label, std::right, std::setw(10), format_bytes(bytes), "   ",
                remark, "\n");
}

std::string as_setting(int64_t bytes) { return concat(ceil_div(bytes, kMiB), "MiB"); }

std::string speed_of(const Plan& plan) {
  std::string text = concat(std::setprecision(3), plan.micro_batches_per_step,
                            plan.micro_batches_per_step == 1 ? " micro-batch" : " micro-batches", " a step");
  if (plan.recomputed_blocks > 0)
    text += concat("; the costliest example recomputes ", plan.recomputed_blocks,
                   plan.recomputed_blocks == 1 ? " block" : " blocks");
  return plan.moments_on_host ? text + "; optimizer in host memory" : text;
}

std::string describe(const Survey& survey, const Example& example) {
  const Dataset& dataset = survey.workload.steps.dataset();
  if (survey.dry_runs.pads())
    return (survey.largest_group > 1 ? concat("a group of ", survey.largest_group, " like ") : "") +
           dataset.where(example.id);
  if (survey.largest_group > 1)
    return concat("a group of ", survey.largest_group, " examples of ",
                  format_seconds(dataset.work(example.id)));
  const std::string length =
      dataset.seconds(example.id) > 0 ? format_seconds(dataset.seconds(example.id)) + ", " : "";
  return concat(dataset.where(example.id), " (", length, example.size.target, " tokens)");
}

std::string refusal(const Session& session, const Plan& plan, int64_t min_bytes) {
  const Device device = session.hardware.device;
  if (plan.budget.device >= min_bytes) {
    return concat("The run does not fit in ", format_bytes(plan.budget.host),
                  " of host memory. It needs host_memory=", as_setting(plan.host_bytes()), ".");
  }
  const Survey& survey = session.planner->most_demanding();
  const int64_t state = plan.state_bytes();
  return concat("The run does not fit in ", format_bytes(plan.budget.device),
                ". The smallest budget that works is memory=", as_setting(min_bytes), ": ",
                format_bytes(state), " for the model, ", format_bytes(plan.limits.ceiling), " for ",
                describe(survey, survey.costliest.front().example), ", and ",
                format_bytes(plan.peak_bytes(device) - state - plan.limits.ceiling), " for the rest.");
}

void add_costliest(const Planner& planner, Device device, Reply& reply) {
  const Survey& survey = planner.most_demanding();
  reply.text += concat("\nThe costliest examples, each alone",
                       survey.dry_runs.pads() ? "" : " and with all recomputed", ":\n");
  const Dataset& dataset = survey.workload.steps.dataset();
  for (const auto& [example, activations] : survey.costliest) {
    // On a GPU the input's copy is among the activations.
    const int64_t input = device == Device::kCpu ? survey.dry_runs.input_bytes(example.size) : 0;
    const int64_t least_bytes = activations + survey.largest_group * input;
    reply.text += concat(std::setw(12), format_bytes(least_bytes), "   ", describe(survey, example), "\n");
    reply.result["costliest"].push_back({{"where", dataset.where(example.id)},
                                         {"seconds", dataset.seconds(example.id)},
                                         {"tokens", example.size.target},
                                         {"bytes", least_bytes}});
    if (survey.largest_group > 1 || dataset.block() > 0) break;  // the rest are alike
  }
}

// From the smallest budget to the one beyond which nothing is gained, halving the distance each time.
void add_alternatives(const Session& session, int64_t min_bytes, Reply& reply) {
  const auto plan_for = [&](int64_t bytes) {
    return session.planner->plan(session.fixed, {bytes, session.budget.host}, false);
  };
  constexpr int64_t kUnlimited = int64_t{1} << 50;
  const Plan ample = session.planner->plan(session.fixed, {kUnlimited, session.budget.host});
  if (!ample.fits) return;
  // The budget is not all spent, as the loader's buffers take a share of it.
  int64_t enough = ample.peak_bytes(session.hardware.device);
  for (int tries = 0; tries < 8 && speed_of(plan_for(round_up(enough, kMiB))) != speed_of(ample); ++tries)
    enough += (enough - min_bytes) / 16;
  reply.text += "\nWhat a budget buys:\n";
  std::string last;
  for (const int64_t divisor : {0, 16, 8, 4, 2, 1}) {
    const int64_t bytes = round_up(min_bytes + (divisor == 0 ? 0 : (enough - min_bytes) / divisor), kMiB);
    const Plan plan = plan_for(bytes);
    if (speed_of(plan) == std::exchange(last, speed_of(plan))) continue;
    reply.text += concat(std::setw(12), as_setting(bytes), "   ", last, "\n");
    reply.result["budgets"].push_back({{"memory_bytes", bytes},
                                       {"micro_batches", plan.micro_batches_per_step},
                                       {"recomputed_blocks", plan.recomputed_blocks},
                                       {"optimizer_on_host", plan.moments_on_host}});
  }
}

}  // namespace

Reply report_plan(const Session& session, const Plan& plan, bool with_alternatives) {
  const Device device = session.hardware.device;
  const int64_t min_bytes = session.planner->min_bytes(session.fixed, session.budget.host);
  const int64_t parameters = session.task->parameters().count();
  const bool measured = session.task->measured() != nullptr;
  Reply reply;
  reply.result = {{"fits", plan.fits},
                  {"peak_bytes", plan.peak_bytes(device)},
                  {"min_bytes", min_bytes},
                  {"memory_bytes", plan.budget.device},
                  {"measured", measured},
                  {"device", name_of(device)},
                  {"precision", name_of(session.hardware.operand_type)},
                  {"parameters", parameters},
                  {"workers", session.options.workers},
                  {"optimizer_sharded", plan.fixed.sharded}};
  reply.text =
      concat(plan.fits ? "Memory" : "The least memory", " for ", parameters, " parameters on ",
             name_of(device), " in ", name_of(session.hardware.operand_type),
             session.options.workers > 1 ? concat(", for each of ", session.options.workers, " workers") : "",
             device == Device::kCuda && !card::why_unusable().empty()
                 ? " (no GPU here; cards before Ampere need precision=fp16 or fp32)"
                 : "",
             ":\n");
  for (const Part& part : parts_of(plan, device, measured)) {
    reply.result["parts"][part.key] = part.bytes;
    reply.text += row(part.label, part.bytes, part.source);
  }
  reply.text += row(
      measured ? "peak, as measured" : "peak, at most", plan.peak_bytes(device),
      concat("of a budget of ", format_bytes(plan.budget.device), plan.fits ? "; " + speed_of(plan) : ""));
  reply.text += row("smallest budget", min_bytes, "memory=" + as_setting(min_bytes));
  if (device == Device::kCuda) {
    reply.result["host_bytes"] = plan.host_bytes();
    reply.result["optimizer_on_host"] = plan.moments_on_host;
    reply.text += row("host memory", plan.host_bytes(),
                      concat("partly estimated; of ", format_bytes(plan.budget.host)));
  }
  if (measured)
    reply.text +=
        "A dry run cannot trace this model, so its bound is measured, not proven. The budget is enforced.\n";
  if (plan.fits) {
    reply.result["micro_batches"] = plan.micro_batches_per_step;
    reply.result["recomputed_blocks"] = plan.recomputed_blocks;
  } else {
    reply.status = kDoesNotFit;
    reply.result["error"] = refusal(session, plan, min_bytes);
  }
  if (with_alternatives) {
    add_costliest(*session.planner, device, reply);
    add_alternatives(session, min_bytes, reply);
  }
  reply.text.pop_back();
  return reply;
}

}  // namespace voxfit
