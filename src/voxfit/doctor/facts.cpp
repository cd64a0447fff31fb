#include "voxfit/doctor/facts.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <fstream>

namespace voxfit {

namespace {

namespace fs = std::filesystem;

int64_t limit_of(int resource) {
  rlimit limit{};
  return getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY
             ? -1
             : static_cast<int64_t>(limit.rlim_cur);
}

int64_t free_bytes_at(Path folder) {
  std::error_code failure;
  for (folder = absolute(folder); !exists(folder, failure) && folder.has_relative_path();)
    folder = folder.parent_path();
  const fs::space_info space = fs::space(folder, failure);
  return failure ? -1 : static_cast<int64_t>(space.available);
}

Json interfaces() {
  Json found = Json::object();
  ifaddrs* all = nullptr;
  if (getifaddrs(&all) != 0) return found;
  for (const ifaddrs* own = all; own != nullptr; own = own->ifa_next) {
    Json& entry = found[own->ifa_name];
    if (entry.is_null()) {
      entry = {{"up", (own->ifa_flags & IFF_UP) != 0 && (own->ifa_flags & IFF_RUNNING) != 0},
               {"loopback", (own->ifa_flags & IFF_LOOPBACK) != 0},
               {"addresses", Json::array()}};
    }
    const int family = own->ifa_addr == nullptr ? AF_UNSPEC : own->ifa_addr->sa_family;
    std::array<char, NI_MAXHOST> address{};
    if ((family == AF_INET || family == AF_INET6) &&
        getnameinfo(own->ifa_addr, family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6),
                    address.data(), address.size(), nullptr, 0, NI_NUMERICHOST) == 0)
      entry["addresses"].push_back(address.data());
  }
  freeifaddrs(all);
  return found;
}

// Each port's state, such as "4: ACTIVE".
Json rdma_ports() {
  Json found = Json::object();
  std::error_code absent;
  for (const auto& device : fs::directory_iterator("/sys/class/infiniband", absent)) {
    for (const auto& port : fs::directory_iterator(device.path() / "ports", absent)) {
      std::string state;
      std::getline(std::ifstream(port.path() / "state"), state);
      found[device.path().filename().string() + ":" + port.path().filename().string()] = state;
    }
  }
  return found;
}

Json environment() {
  Json found = Json::object();
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view pair = *entry;
    if (pair.starts_with("NCCL_") || pair.starts_with("GLOO_"))
      found[pair.substr(0, pair.find('='))] = pair.substr(pair.find('=') + 1);
  }
  return found;
}

}  // namespace

Json machine_facts(const Path& out) {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  return {{"host", host.data()},
          {"shared_memory", fs::exists("/dev/shm") ? free_bytes_at("/dev/shm") : 0},
          {"locked_memory", limit_of(RLIMIT_MEMLOCK)},
          {"open_files", limit_of(RLIMIT_NOFILE)},
          {"rdma_ports", rdma_ports()},
          {"interfaces", interfaces()},
          {"environment", environment()},
          {"disk", free_bytes_at(out.empty() ? "." : out)}};
}

}  // namespace voxfit
