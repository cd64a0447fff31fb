#include "voxfit/commands/options.h"

#include "voxfit/base/text.h"
#include "voxfit/memory/card.h"
#include "voxfit/memory/host.h"
#include "voxfit/ops/cpu/threads.h"
#include "voxfit/ops/gemm.h"
#include "voxfit/plan/overheads.h"
#include "voxfit/task/own_model.h"

namespace voxfit {
namespace {

// What a plan supposes of a card that is not there.
constexpr int64_t kSupposedCardBytes = 80 * kGiB;

bool card_is_usable() { return card::why_unusable().empty(); }

}  // namespace

MemorySetting::MemorySetting(Settings& settings, const std::string& name)
    : key(name), text(settings.text(name, "auto")) {
  if (lower_case(text) == "auto") return;
  const std::optional<Quantity> quantity = parse_quantity(text);
  if (quantity && quantity->unit == "%" && quantity->value > 0 && quantity->value <= 100)
    share = quantity->value / 100;
  bytes = parse_bytes(text);
  if (!share && !bytes)
    throw InputError(key, " is ", excerpt(text),
                     ", but must be a size such as 8GiB or 900MiB, a share such as 90%, or auto.");
}

int64_t MemorySetting::resolve(int64_t total, int64_t obtainable) const {
  if (bytes) return *bytes;
  if (share) return std::min(obtainable, static_cast<int64_t>(*share * static_cast<double>(total)));
  return less_a_margin(obtainable);
}

Takeover::Takeover(Settings& settings)
    : step(settings.integer("start.step", 0, 0)),
      epoch(settings.number("start.epoch", 0, 0, 1e9)),
      moments(settings.path("start.moments")),
      run(settings.text("start.run")) {}

Options::Options(Settings& settings, const Host& host)
    : train(settings.path("data.train")),
      valid(settings.path("data.valid")),
      lengths(settings.text("data.lengths")),
      out(settings.text("out")),
      weights(settings.path("weights")),
      scores(settings.text("scores")),
      checkpoint(settings.choice("checkpoint", {"last", "best", "average"})),
      frozen(settings.names("freeze")),
      start(settings),
      memory(settings, "memory"),
      host_memory(settings, "host_memory"),
      device(settings.choice("device", {"auto", "cpu", "cuda"})),
      precision(settings.choice("precision", {"auto", "fp32", "bf16", "fp16"})),
      workers(std::max(host.workers.size, static_cast<int>(settings.integer("devices", 1, 1, 1024)))),
      local_workers(host.workers.size > 1 ? host.workers.local_size : workers),
      worker_timeout(settings.number("worker_timeout", 300, 1, 1e6)),
      threads(static_cast<int>(settings.integer("threads", 0, 0, 1024))),
      seed{static_cast<uint64_t>(settings.integer("seed", 1, 0, std::numeric_limits<int64_t>::max()))},
      batch(BatchSize::parse(settings.text("batch", "32"))),
      length{settings.integer("steps", 0, 0), settings.integer("epochs", 0, 0)},
      save_every(settings.integer("save_every", 500, 1)),
      valid_every(settings.integer("valid_every", 1000, 1)),
      each_epoch(settings.flag("each_epoch", false)) {
  if (host.workers.size > 1) workers = host.workers.size;
  // The host's own data has only a name.
  if (host.own_model != nullptr && host.own_model->training) train = "data.train";
  if (host.own_model != nullptr && host.own_model->validation) valid = "data.valid";
  if (threads == 0) threads = std::max(1, cpu::default_thread_count() / local_workers);
  // Only kept with the run: the workers that another toolkit's batch for each was multiplied by.
  settings.integer("batch_workers", 1, 1);
  if (length.steps > 0 && length.epochs > 0)
    throw InputError("steps is ", length.steps, " and epochs is ", length.epochs,
                     ", but only one of them may be above 0.");
}

Hardware Options::choose_hardware(bool may_suppose,
                                  const std::function<void(const std::string&)>& notice) const {
  const bool on_card = device != "cpu" && card_is_usable();
  if (device == "cuda" && !on_card && !may_suppose)
    throw InputError("device is cuda, but ", card::why_unusable(), ". Use device=cpu.");
  if (device == "auto" && !on_card && card::is_present())
    notice(concat("Using the CPU, although there is a GPU: ", card::why_unusable(), "."));
  const Device chosen = on_card || device == "cuda" ? Device::kCuda : Device::kCpu;

  const bool fast_bf16 = (chosen == Device::kCuda && !on_card) || has_fast_bf16(chosen);
  if (precision == "bf16" && on_card && !fast_bf16)
    throw InputError("precision is bf16, but this GPU is older than Ampere. Use fp16 or fp32.");
  if (precision == "fp16") return {chosen, at::kHalf};
  return {chosen, precision == "bf16" || (precision == "auto" && fast_bf16) ? at::kBFloat16 : at::kFloat};
}

Budget Options::budget_on(Device on) const {
  const auto of_host = [this](const MemorySetting& setting) {
    return setting.resolve(total_host_bytes() / local_workers, obtainable_bytes(Device::kCpu, local_workers));
  };
  if (on == Device::kCpu) return {of_host(memory), 0};
  if (!card_is_usable())
    return {memory.resolve(kSupposedCardBytes, kSupposedCardBytes), of_host(host_memory)};
  return {memory.resolve(card::total_bytes(), obtainable_bytes(on, local_workers)), of_host(host_memory)};
}

// On a CPU loading is a tenth of the work, and its threads take their time from the others.
int Options::loader_threads(Device on) const {
  return on == Device::kCpu ? std::max(std::min(threads, 2), threads / 4) : std::clamp(threads - 1, 1, 32);
}

std::string name_of(Device device) { return device == Device::kCpu ? "cpu" : "cuda"; }

std::string name_of(Type type) {
  if (type == at::kFloat) return "fp32";
  return type == at::kBFloat16 ? "bf16" : "fp16";
}

}  // namespace voxfit
