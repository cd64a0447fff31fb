#include "voxfit/train/best_weights.h"

#include <algorithm>
#include <limits>

#include "voxfit/train/safetensors.h"

namespace voxfit {

BestWeights::BestWeights(Settings& settings, const std::vector<std::string>& figures)
    : averaged_(settings.integer("average_best", 0, 0, 500)),
      keep_(std::max(averaged_, settings.integer("keep_best", 0, 0, 500))),
      figure_(settings.choice("best_by", figures)) {}

std::vector<int64_t> BestWeights::ranking(const RunFolder& run, int64_t count, int64_t candidate) const {
  const std::map<int64_t, Path> stored = run.best_weights();
  std::vector<std::pair<double, int64_t>> order;
  run.for_each_validation([&](const Json& line) {
    const int64_t step = line.at("step");
    const Json figure = line.value(figure_, Json());
    if (stored.contains(step) || step == candidate)
      order.emplace_back(figure.is_number() ? figure.get<double>() : std::numeric_limits<double>::infinity(),
                         -step);
  });
  std::ranges::sort(order);
  std::vector<int64_t> steps(std::min(count, std::ssize(order)));
  for (size_t rank = 0; rank < steps.size(); ++rank) steps[rank] = -order[rank].second;
  return steps;
}

void BestWeights::offer(const RunFolder& run, int64_t step, const Parameters& parameters) const {
  if (!wanted() || std::ranges::count(ranking(run, keep_, step), step) == 0) return;
  std::filesystem::create_directories(run.best_weights_at(step).parent_path());
  write_weights(run.best_weights_at(step), parameters);
}

void BestWeights::prune(const RunFolder& run) const {
  if (!wanted()) return;
  const std::vector<int64_t> kept = ranking(run, keep_);
  for (const auto& [step, file] : run.best_weights()) {
    if (std::ranges::count(kept, step) == 0) std::filesystem::remove(file);
  }
}

std::string BestWeights::average(const RunFolder& run) const {
  std::vector<Path> files;
  std::string steps;
  for (const int64_t step : ranking(run, averaged_)) {
    files.push_back(run.best_weights_at(step));
    steps += concat(steps.empty() ? "" : ", ", step);
  }
  if (files.empty()) return "";
  average_safetensors(files, run.average_weights());
  return concat("Averaged the weights of steps ", steps, ", the best by ", figure_,
                ". checkpoint=average uses them.");
}

Path BestWeights::file_for(const RunFolder& run, const std::string& choice,
                           const RunFolder::Notice& notice) const {
  if (choice == "last") return run.newest_checkpoint(false, notice).weights();
  const std::vector<int64_t> best = ranking(run, 1);
  if (choice == "best" && !best.empty()) return run.best_weights_at(best.front());
  if (choice == "average" && exists(run.average_weights())) return run.average_weights();
  throw InputError("checkpoint is ", choice, ", but ", run.path().string(),
                   " has no such weights. They come from training ",
                   choice == "best" ? "with data.valid and keep_best=N."
                                    : "to the end with data.valid and average_best=N.");
}

}  // namespace voxfit
