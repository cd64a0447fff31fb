#include <gtest/gtest.h>

#include <cstring>

#include "support/scratch_folder.h"
#include "voxfit/base/random.h"
#include "voxfit/base/units.h"
#include "voxfit/memory/host.h"
#include "voxfit/memory/ledger.h"

namespace voxfit {
namespace {

TEST(Arena, WhateverSumsToTheLimitFitsAndTheSystemAgrees) {
  constexpr int64_t kLimit = 48 * kMiB;
  Arena arena;
  arena.set_limit(kLimit);
  struct Block {
    char* bytes;
    int64_t size;
    char mark;
  };
  std::vector<Block> blocks;
  const int64_t before = resident_bytes();
  int64_t most_resident = 0;
  for (uint64_t turn = 0; turn < 600; ++turn) {
    const Key key = Key{turn}.named("arena");
    const int64_t size = 1 + key.at(0).below(int64_t{1} << (10 + key.at(1).below(16)));
    while (arena.live_bytes() + Arena::rounded(size) > kLimit) {
      EXPECT_THROW(arena.allocate(size), OutOfMemory);
      const auto freed = blocks.begin() + key.at(blocks.size()).below(std::ssize(blocks));
      ASSERT_EQ(freed->bytes[0], freed->mark);
      ASSERT_EQ(freed->bytes[freed->size - 1], freed->mark);
      arena.free(freed->bytes);
      blocks.erase(freed);
    }
    blocks.push_back({static_cast<char*>(arena.allocate(size)), size, static_cast<char>(1 + turn % 100)});
    std::memset(blocks.back().bytes, blocks.back().mark, size);
    most_resident = std::max(most_resident, resident_bytes() - before);
  }
  EXPECT_LT(most_resident, kLimit + 2 * kMiB);
  EXPECT_GT(most_resident, kLimit - 4 * kMiB);
}

TEST(Ledger, ADryRunCountsThePeakAndTakesNoMemory) {
  const DryRun dry;
  allocate({kGiB, 256}, at::kFloat, Device::kCpu);
  const Tensor kept = allocate({kGiB}, at::kBFloat16, Device::kCuda);
  EXPECT_TRUE(kept.is_meta());
  EXPECT_EQ(dry.peak_bytes(), 1024 * kGiB);
}

TEST(Host, AContainersLimitsAreRespected) {
  const ScratchFolder root;
  root.write("proc/meminfo", "MemTotal: 65536000 kB\nMemFree: 1 kB\nMemAvailable: 32768000 kB\n");
  root.write("proc/self/status", "VmRSS: 9000 kB\nRssAnon: 1024 kB\n");
  root.write("proc/self/cgroup", "0::/job/step\n");
  root.write("sys/fs/cgroup/job/step/memory.max", "max\n");
  root.write("sys/fs/cgroup/job/step/cpu.max", "max 100000\n");
  EXPECT_EQ(obtainable_host_bytes(root.path()), 32001 * kMiB);
  EXPECT_GT(core_quota(root.path()), 1000);

  root.write("sys/fs/cgroup/job/memory.max", concat(4 * kGiB));
  root.write("sys/fs/cgroup/job/memory.current", concat(3 * kGiB));
  root.write("sys/fs/cgroup/job/memory.stat",
             concat("anon 5\ninactive_file ", kGiB, "\nactive_file ", kGiB, "\n"));
  root.write("sys/fs/cgroup/job/cpu.max", "250000 100000\n");
  EXPECT_EQ(total_host_bytes(root.path()), 4 * kGiB);
  EXPECT_EQ(obtainable_host_bytes(root.path()), 3 * kGiB + kMiB);
  EXPECT_EQ(core_quota(root.path()), 3);

  root.write("proc/self/cgroup", "5:cpu,cpuacct:/\n4:memory:/\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", concat(2 * kGiB));
  root.write("sys/fs/cgroup/memory/memory.usage_in_bytes", concat(kGiB));
  EXPECT_EQ(obtainable_host_bytes(root.path()), kGiB + kMiB);
}

}  // namespace
}  // namespace voxfit
