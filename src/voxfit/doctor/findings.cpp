#include "voxfit/doctor/findings.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "voxfit/base/error.h"
#include "voxfit/base/text.h"
#include "voxfit/base/units.h"

namespace voxfit {

namespace {

constexpr const char* kMoreSharedMemory =
    "Start the container with --shm-size=1g or --ipc=host, or in Kubernetes mount a memory-backed emptyDir "
    "there.";
constexpr const char* kMoreLockedMemory =
    "Start the container with --ulimit memlock=-1, or set memlock to unlimited in limits.conf.";
constexpr const char* kOneGpuEach =
    "Start no more workers on a machine than it has GPUs, and check CUDA_VISIBLE_DEVICES.";
constexpr const char* kNewerDriver = "Update the driver and reboot, or install a PyTorch for an older CUDA.";
constexpr const char* kNoPeerToPeer =
    "Turn off ACS or the IOMMU on bare metal. Until then, set NCCL_P2P_DISABLE=1.";

// What a line of NCCL's or Gloo's log means.
struct Symptom {
  std::vector<std::string_view> words;  // all are in the line
  const char *cause, *fix;
};

const std::vector<Symptom>& symptoms() {
  static const std::vector<Symptom> known{
      {{"/dev/shm", "unlink"},
       "something removed NCCL's shared memory, as systemd does when a session ends",
       "Set RemoveIPC=no in logind.conf."},
      {{"posix_fallocate"}, "/dev/shm is full", kMoreSharedMemory},
      {{"/dev/shm"}, "/dev/shm is full", kMoreSharedMemory},
      {{"ibv_reg_mr"}, "RDMA could not lock memory", kMoreLockedMemory},
      {{"ibv_create_qp"}, "RDMA could not lock memory", kMoreLockedMemory},
      {{"ibv_modify_qp"},
       "the RoCE GID is wrong",
       "Unset NCCL_IB_GID_INDEX or, before NCCL 2.21, set it to the right one."},
      {{"duplicate gpu"}, "two workers are on one GPU", kOneGpuEach},
      {{"driver version is insufficient"}, "the driver is older than CUDA", kNewerDriver},
      {{"get_mempolicy"},
       "the container hides NUMA, which NCCL's host memory needs",
       "Add --cap-add SYS_NICE, or set NCCL_CUMEM_HOST_ENABLE=0."},
      {{"could not find real path", "/sys"}, "/sys lacks the GPU", "Mount /sys in the container."},
      {{"peer access"}, "peer-to-peer copies between the GPUs fail", kNoPeerToPeer},
      {{"too many open files"}, "the limit on open files is too low", "Raise it with `ulimit -n 65536`."},
      {{"no socket interface"},
       "NCCL found no network interface",
       "Set NCCL_SOCKET_IFNAME to one that is up."},
      {{"connect"},
       "a worker cannot be reached at the address that it gave",
       "Set NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME to an interface that the machines share, and open "
       "their firewalls to each other."},
  };
  return known;
}

std::string cuda_version(int64_t number) { return concat(number / 1000, ".", number % 1000 / 10); }

// Gloo takes a list of names. NCCL takes prefixes, or names after "=", and leaves them out after "^".
bool selects(std::string_view variable, std::string list, const std::string& interface) {
  const bool is_nccl = variable.starts_with("NCCL");
  const bool leaves_out = is_nccl && list.starts_with('^');
  const bool exact = !is_nccl || list.find('=') != std::string::npos;
  std::ranges::replace_if(
      list, [](char letter) { return letter == ',' || letter == '^' || letter == '='; }, ' ');
  const std::string names = normalize_text(list);
  return leaves_out != std::ranges::any_of(split_words(names), [&](std::string_view name) {
           return exact ? interface == name : interface.starts_with(name);
         });
}

class Examination {
 public:
  Examination(const Json& workers, int rank, std::vector<Finding>& findings)
      : workers_(workers), own_(workers[rank]), rank_(rank), findings_(findings) {}

  void run() {
    check_limits();
    for (const char* variable : {"GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"}) check_interface(variable);
    if (own_.contains("gpu")) check_gpu(own_["gpu"]);
    check_log(own_.value("log", ""));
  }

 private:
  // The workers of one machine find the same.
  template <class... Parts>
  void add(bool is_fatal, std::string fix, const Parts&... cause) {
    const std::string text = concat(cause...);
    if (std::ranges::none_of(findings_, [&](const Finding& old) {
          return old.cause == text && workers_[old.rank]["host"] == own_["host"];
        }))
      findings_.push_back({is_fatal, rank_, text, std::move(fix)});
  }

  void check_limits() {
    constexpr int64_t kSharedBytesEach = 128 * kMiB;
    const int64_t needed = kSharedBytesEach * std::max(2, own_.value("local_size", 1));
    if (const int64_t free = own_.at("shared_memory"); free < needed) {
      add(false, kMoreSharedMemory, "/dev/shm has ", format_bytes(free), " free, ",
          format_bytes(needed - free),
          " short of what NCCL may need between the GPUs of a machine. Workers on the CPU do without it.");
    }
    if (const int64_t locked = own_.at("locked_memory"); locked >= 0 && !own_.at("rdma_ports").empty())
      add(false, kMoreLockedMemory, "Only ", format_bytes(locked),
          " of memory may be locked, but RDMA locks all that it sends.");
    for (const auto& [port, state] : own_.at("rdma_ports").items()) {
      if (!state.get<std::string>().ends_with("ACTIVE") && own_.contains("route"))
        add(false, "Repair the link, or choose others with NCCL_IB_HCA.", "The RDMA port ", port, " is ",
            state.get<std::string>(), ".");
    }
    if (const int64_t files = own_.at("open_files"); files >= 0 && files < 256 + 16 * std::ssize(workers_))
      add(false, "Raise the limit with `ulimit -n 65536`.", "Only ", files,
          " files may be open, and every link takes some.");
    if (const int64_t disk = own_.at("disk"); rank_ == 0 && disk >= 0 && disk < kGiB)
      add(false, "Make room, or choose another `out`.", "The disk for `out` has only ", format_bytes(disk),
          " free.");
  }

  void check_interface(const std::string& variable) {
    const std::string list = own_.at("environment").value(variable, "");
    if (list.empty()) return;
    const std::string route = own_.value("route", "");
    std::string usable;
    std::string on_route;
    bool any_usable = false;
    bool any_outward = false;
    for (const auto& [name, interface] : own_.at("interfaces").items()) {
      if (!interface.at("up").get<bool>() || interface.at("addresses").empty()) continue;
      usable += (usable.empty() ? "" : ", ") + name;
      if (std::ranges::count(interface["addresses"], Json(route)) > 0) on_route = name;
      any_usable |= selects(variable, list, name);
      any_outward |= selects(variable, list, name) && !interface.at("loopback").get<bool>();
    }
    const bool matters = variable.starts_with("GLOO") || own_.contains("gpu");
    const std::string fix = on_route.empty() ? "Unset it, or name one of: " + usable + "."
                                             : "Unset it, or set it to " + on_route + ".";
    if (!any_usable) {
      add(matters, fix, variable, " is ", excerpt(list), ", but no such interface is up and has an address.");
    } else if (!route.empty() && !any_outward) {
      add(matters, fix, variable, " is ", excerpt(list), ", which other machines cannot reach.");
    } else if (!on_route.empty() && !selects(variable, list, on_route)) {
      add(false, fix, variable, " is ", excerpt(list), ", but the other machines are reached through ",
          on_route, ".");
    }
  }

  void check_gpu(const Json& gpu) {
    const int64_t driver = gpu.value("driver", 0);
    const int64_t runtime = gpu.value("runtime", 0);
    // Within a major version, a newer runtime runs on an older driver.
    if (driver > 0 && driver / 1000 < runtime / 1000)
      return add(true, kNewerDriver, "The driver is for CUDA ", cuda_version(driver), ", but PyTorch needs ",
                 cuda_version(runtime), ".");
    if (gpu.contains("error"))
      return add(true, "Check `nvidia-smi`, or use device=cpu.",
                 "The GPU cannot be used: ", gpu["error"].get<std::string>());
    for (int other = 0; other < rank_; ++other) {
      const Json theirs = workers_[other].value("gpu", Json::object());
      if (gpu.contains("uuid") && theirs.value("uuid", "") == gpu.value("uuid", ""))
        add(true, kOneGpuEach, "Workers ", other, " and ", rank_, " are on the same GPU, ",
            gpu["uuid"].get<std::string>(), ".");
      if (other == 0 && theirs.contains("nccl") && theirs["nccl"] != gpu.value("nccl", Json()))
        add(true, "Install one build everywhere, and check LD_LIBRARY_PATH.", "NCCL is ",
            gpu.value("nccl", "absent"), " here, but ", theirs["nccl"].get<std::string>(), " for worker 0.");
    }
    for (const Json& other : gpu.value("broken_copies", Json::array()))
      add(!own_.at("environment").contains("NCCL_P2P_DISABLE"), kNoPeerToPeer, "A direct copy from worker ",
          rank_, "'s GPU to GPU ", other.get<std::string>(), " arrives damaged.");
  }

  void check_log(const std::string& log) {
    std::istringstream lines(log);
    std::set<std::string_view> named;
    for (std::string line; std::getline(lines, line);) {
      const std::string lower = lower_case(line);
      // Without the library NCCL uses sockets, and says so even when all is well.
      if (trim(line).empty() || lower.find("libibverbs") != std::string::npos ||
          lower.find("nccl info") != std::string::npos)
        continue;
      const auto symptom = std::ranges::find_if(symptoms(), [&](const Symptom& own) {
        return std::ranges::all_of(
            own.words, [&](std::string_view word) { return lower.find(word) != std::string::npos; });
      });
      const std::string said = std::string(trim(line).substr(0, 300));
      if (symptom == symptoms().end()) {
        unexplained_ = unexplained_.empty() ? said : unexplained_;
      } else if (named.insert(symptom->cause).second) {
        add(true, symptom->fix, "The all-reduce failed because ", symptom->cause, ". Its own words: ", said);
      }
    }
    if (named.empty() && !unexplained_.empty())
      add(true, "Run it again with NCCL_DEBUG=INFO or TORCH_CPP_LOG_LEVEL=INFO.",
          "The all-reduce failed: ", unexplained_);
  }

  const Json& workers_;
  const Json& own_;
  int rank_;
  std::vector<Finding>& findings_;
  std::string unexplained_;
};

}  // namespace

std::vector<Finding> findings_from(const Json& workers) {
  std::vector<Finding> findings;
  for (int rank = 0; rank < std::ssize(workers); ++rank) Examination(workers, rank, findings).run();
  std::ranges::stable_sort(findings, std::greater(), &Finding::is_fatal);
  return findings;
}

}  // namespace voxfit
