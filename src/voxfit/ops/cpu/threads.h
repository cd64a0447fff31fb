#pragma once

#include <c10/util/FunctionRef.h>

#include <cstdint>

namespace voxfit::cpu {

int thread_count();

// One for each physical core that this process may use, or OMP_NUM_THREADS.
int default_thread_count();

// Calls `body(task, thread)` for each task in [0, count), handing tasks to threads as they fall idle. A
// thread's number is below `count`. Inside a task, all run on its thread.
void parallel_tasks(int64_t count, c10::function_ref<void(int64_t, int)> body);

bool in_parallel_task();

// While alive, `count` threads compute, each calling LibTorch on its own, and treat subnormal floats as zero:
// the far corners of a lattice are full of them, and each costs some CPUs a hundred cycles.
class ComputeThreads {
 public:
  explicit ComputeThreads(int count);
  ~ComputeThreads();
  ComputeThreads(const ComputeThreads&) = delete;
  ComputeThreads& operator=(const ComputeThreads&) = delete;

 private:
  int previous_count_;
  int previous_library_count_;
  bool flushed_before_;
};

// Inside that: while alive, LibTorch's own operators use all of the threads.
class LibraryThreads {
 public:
  LibraryThreads();
  ~LibraryThreads();
  LibraryThreads(const LibraryThreads&) = delete;
  LibraryThreads& operator=(const LibraryThreads&) = delete;
};

}  // namespace voxfit::cpu
