#include "voxfit/ops/cpu/threads.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <omp.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <limits>

#include "voxfit/memory/host.h"

namespace voxfit::cpu {
namespace {

void prepare_threads(int library_threads, bool flush_subnormals) {
  at::set_num_threads(library_threads);
#pragma omp parallel num_threads(thread_count())
  {
    at::init_num_threads();
    at::globalContext().setFlushDenormal(flush_subnormals);
  }
}

bool flushes_subnormals() {
  const volatile float smallest = std::numeric_limits<float>::denorm_min();
  return smallest + smallest == 0;
}

std::atomic<int>& configured_count() {
  static std::atomic<int> count = default_thread_count();
  return count;
}

}  // namespace

int thread_count() { return configured_count(); }

int default_thread_count() {
  static const int count = std::max(1, std::min({at::get_num_threads(), omp_get_num_procs(), core_quota()}));
  return count;
}

void parallel_tasks(int64_t count, c10::function_ref<void(int64_t, int)> body) {
  if (count == 1 || in_parallel_task()) {
    for (int64_t task = 0; task < count; ++task) body(task, 0);
    return;
  }
  std::exception_ptr failure;
  const int threads = thread_count();
  // A thread's first task is its own number, so that it meets the data which its cache already holds.
  std::atomic<int64_t> next = 0;
#pragma omp parallel num_threads(threads)
  try {
    const int thread = omp_get_thread_num();
    for (int64_t task = thread; task < count; task = omp_get_num_threads() + next++) body(task, thread);
  } catch (...) {
#pragma omp critical
    failure = std::current_exception();
  }
  if (failure) std::rethrow_exception(failure);
}

bool in_parallel_task() { return omp_in_parallel() != 0; }

ComputeThreads::ComputeThreads(int count)
    : previous_count_(configured_count().exchange(count)),
      previous_library_count_(at::get_num_threads()),
      flushed_before_(flushes_subnormals()) {
  prepare_threads(1, true);
}

ComputeThreads::~ComputeThreads() {
  prepare_threads(previous_library_count_, flushed_before_);
  configured_count() = previous_count_;
}

LibraryThreads::LibraryThreads() { at::set_num_threads(thread_count()); }
LibraryThreads::~LibraryThreads() { at::set_num_threads(1); }

}  // namespace voxfit::cpu
