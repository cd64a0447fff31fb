#pragma once

#include "voxfit/memory/ledger.h"

namespace voxfit {

// While alive, the tensors that LibTorch makes for itself on the device are held to what is left of `budget`,
// which on a CPU is the whole process's. One that would pass it is a c10::OutOfMemoryError.
//
// On a CPU they come from the arena, through an allocator that the first of these installs. It stays, and
// otherwise hands every request to the one before it: a library may free a raw block at any later time,
// through whichever allocator it finds then.
class LibraryTensors {
 public:
  LibraryTensors(Device device, int64_t budget);
  ~LibraryTensors();
  LibraryTensors(const LibraryTensors&) = delete;
  LibraryTensors& operator=(const LibraryTensors&) = delete;
};

// Small tensors stay on the heap. This is about what those of the latest LibraryTensors would take if none
// were freed; unlike the heap's size, it is the same from run to run.
int64_t small_tensor_bytes();

// The bytes of the device's tensors now. It restarts take_peak_tensor_bytes().
int64_t live_tensor_bytes(Device device);

}  // namespace voxfit
