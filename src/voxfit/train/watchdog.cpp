#include "voxfit/train/watchdog.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <iostream>
#include <mutex>
#include <sstream>
#include <thread>
#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>

#include "voxfit/base/error.h"
#include "voxfit/base/text.h"
#include "voxfit/memory/ledger.h"

namespace voxfit {

namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

// The first worker to fail leaves its message for the others under this key, as the host program's do.
constexpr const char* kFailureKey = "failure";

// In seconds: how long a worker may be silent once a collective has failed, and how long a verdict may go
// unheard.
constexpr double kSilenceAfterAnError = 2;
constexpr double kGrace = 10;

double seconds_since(Clock::time_point then) {
  return std::chrono::duration<double>(Clock::now() - then).count();
}

std::vector<uint8_t> bytes_of(const std::string& text) { return {text.begin(), text.end()}; }
std::string text_of(const std::vector<uint8_t>& bytes) { return {bytes.begin(), bytes.end()}; }

// What is known of one worker, and since when.
struct Sighting {
  int64_t beat = -1, work = -1, collectives = 0;
  Clock::time_point heard = Clock::now(), worked = Clock::now();
};

}  // namespace

struct Watchdog::State {
  State(const Workers& own, double seconds)
      : workers(own),
        patience(seconds),
        store(c10d::resolve_process_group(own.host_group)->getStore()),
        sightings(own.size) {
    pthread_getcpuclockid(pthread_self(), &main_clock);
  }

  std::string name_of(int64_t rank) const { return concat("Worker ", rank, " on ", workers.hosts.at(rank)); }

  int64_t work_done() const {
    timespec used{};
    if (!computing && !waiting) clock_gettime(main_clock, &used);
    return allocations_made() + used.tv_sec * 1000 + used.tv_nsec / 1'000'000;
  }

  void report_and_listen(int64_t beat) {
    store->set(concat("alive/", workers.rank),
               bytes_of(concat(beat, " ", work_done(), " ", collectives.load())));
    if (store->check({kFailureKey})) decide(text_of(store->get(kFailureKey)));
    std::vector<std::string> keys(workers.size);
    for (int rank = 0; rank < workers.size; ++rank) keys[rank] = concat("alive/", rank);
    // Until all have reported once, asking for all would wait.
    const bool all_there = store->check(keys);
    std::vector<std::vector<uint8_t>> reports =
        all_there ? store->multiGet(keys) : std::vector<std::vector<uint8_t>>();
    for (size_t rank = reports.size(); rank < keys.size(); ++rank)
      reports.push_back(store->check({keys[rank]}) ? store->get(keys[rank]) : bytes_of("-1 -1 0"));
    const std::scoped_lock lock(mutex);
    answered = Clock::now();
    for (size_t rank = 0; rank < keys.size(); ++rank) {
      Sighting now = sightings[rank];
      std::istringstream(text_of(reports[rank])) >> now.beat >> now.work >> now.collectives;
      if (now.beat != sightings[rank].beat) now.heard = answered;
      if (now.work != sightings[rank].work || now.collectives != sightings[rank].collectives)
        now.worked = answered;
      sightings[rank] = now;
    }
  }

  // Empty if all is well.
  std::string findings(double longest_silence) {
    const std::scoped_lock lock(mutex);
    if (!reason.empty()) return reason;
    if (seconds_since(answered) > longest_silence) {
      return concat(name_of(workers.rank), " has not reached the workers' rendezvous for ",
                    std::lround(seconds_since(answered)), " s. ", name_of(0),
                    ", whose machine holds it, is gone, or the link to it is down.");
    }
    double idle = waiting ? patience + 1 : 0;
    for (int rank = 0; rank < workers.size; ++rank) {
      const Sighting& other = sightings[rank];
      const double silence = std::chrono::duration<double>(answered - other.heard).count();
      if (silence > (other.beat < 0 ? patience : longest_silence))
        return concat(name_of(rank), " has been silent for ", std::lround(silence),
                      " s: it was killed or stopped, or its link is down.");
      if (waiting && other.collectives < collectives && seconds_since(other.worked) > patience) {
        return concat(name_of(rank), " is stuck: it has done no work for ", std::lround(patience),
                      " s. Look at its disk and its device, or raise worker_timeout.");
      }
      idle = std::min(idle, seconds_since(other.worked));
    }
    if (idle <= patience + 0.5) return "";
    return concat(name_of(workers.rank), " and all others have waited for each other for ",
                  std::lround(patience),
                  " s, so a link between them has stalled. `voxfit doctor` tests the links.");
  }

  void decide(const std::string& found) {
    const std::scoped_lock lock(mutex);
    if (found.empty() || !reason.empty()) return;
    reason = found;
    decided = Clock::now();
  }

  void judge() {
    decide(findings(std::max(patience / 10, kSilenceAfterAnError)));
    const std::scoped_lock lock(mutex);
    if (reason.empty() || heard || ended || seconds_since(decided) < kGrace) return;
    std::cerr << "voxfit: " << reason << '\n' << std::flush;
    _exit(1);
  }

  const Workers workers;
  const double patience;
  const c10::intrusive_ptr<c10d::Store> store;
  clockid_t main_clock{};
  std::atomic<int64_t> collectives = 0;
  std::atomic<bool> waiting = false, computing = false, heard = false, ended = false;

  std::mutex mutex;
  std::vector<Sighting> sightings;
  Clock::time_point answered = Clock::now(), decided;
  std::string reason;
};

Watchdog::Watchdog(const Workers& workers, double patience)
    : state_(std::make_shared<State>(workers, patience)) {
  std::thread([state = state_] {
    for (int64_t beat = 0; !state->ended; ++beat, std::this_thread::sleep_for(500ms)) {
      try {
        state->report_and_listen(beat);
      } catch (const std::exception&) {
        return;  // the judge sees that the store no longer answers
      }
    }
  }).detach();
  std::thread([state = state_] {
    for (; !state->ended; std::this_thread::sleep_for(200ms)) state->judge();
  }).detach();
}

Watchdog::~Watchdog() { state_->ended = true; }

void Watchdog::note(int64_t collectives, bool waiting) {
  state_->collectives = collectives;
  state_->waiting = waiting;
}

void Watchdog::set_computing(bool computing) { state_->computing = computing; }

std::optional<std::string> Watchdog::verdict() {
  const std::scoped_lock lock(state_->mutex);
  if (state_->reason.empty()) return {};
  state_->heard = true;
  return state_->reason;
}

std::string Watchdog::explain(const std::string& error) {
  for (const Clock::time_point start = Clock::now(); seconds_since(start) < 2 * kSilenceAfterAnError;
       std::this_thread::sleep_for(100ms)) {
    state_->decide(state_->findings(kSilenceAfterAnError));
    if (const std::optional<std::string> found = verdict()) return *found;
  }
  // NCCL's own reason is on a later line, before the stack trace.
  return concat(state_->name_of(state_->workers.rank), " could not exchange data with the others: ",
                normalize_text(error.substr(0, error.find("Exception raised from"))),
                " `voxfit doctor` tests the links.");
}

}  // namespace voxfit
