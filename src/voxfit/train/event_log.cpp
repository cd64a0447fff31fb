#include "voxfit/train/event_log.h"

#include <bit>
#include <chrono>
#include <nlohmann/json.hpp>

#include "voxfit/base/error.h"

namespace voxfit::events {
namespace {

static_assert(std::endian::native == std::endian::little);

// The numbers of the fields in TensorBoard's protocol buffers, and their ways of being written.
enum Field : uint8_t {
  kWallTime = 1,
  kStep = 2,
  kFileVersion = 3,
  kSummary = 5,
  kSessionLog = 7,
  kSummaryValue = 1,
  kTag = 1,
  kSimpleValue = 2,
  kStatus = 1,
};
enum Wire : uint8_t { kVarint = 0, kEightBytes = 1, kDelimited = 2, kFourBytes = 5 };

template <class Number>
std::string bytes_of(Number value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 128; value >>= 7) bytes += static_cast<char>(value | 128);
  return bytes + static_cast<char>(value);
}

std::string field(Field number, Wire wire, const std::string& bytes) {
  return varint(8U * number + wire) + (wire == kDelimited ? varint(bytes.size()) : "") + bytes;
}

// CRC-32C, rotated and offset as TFRecord files have it.
std::string masked_checksum(const std::string& bytes) {
  uint32_t sum = ~0U;
  for (const char byte : bytes) {
    sum ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) sum = (sum >> 1) ^ (sum % 2 == 1 ? 0x82f63b78U : 0);
  }
  return bytes_of(std::rotr(~sum, 15) + 0xa282ead8U);
}

std::chrono::microseconds now() {
  return duration_cast<std::chrono::microseconds>(std::chrono::system_clock::now().time_since_epoch());
}

std::string record(int64_t step, Field kind, const std::string& content) {
  const std::string event =
      field(kWallTime, kEightBytes, bytes_of(std::chrono::duration<double>(now()).count())) +
      field(kStep, kVarint, varint(step)) + field(kind, kDelimited, content);
  const std::string length = bytes_of(uint64_t{event.size()});
  return length + masked_checksum(length) + event + masked_checksum(event);
}

}  // namespace

Path new_file(const Path& folder) {
  return folder / concat("events.out.tfevents.", now().count(), ".voxfit");
}

std::string opening(int64_t step) {
  constexpr uint64_t kStart = 1;
  return record(0, kFileVersion, "brain.Event:2") +
         record(step + 1, kSessionLog, field(kStatus, kVarint, varint(kStart)));
}

std::string scalars(const std::string& section, const Json& line) {
  std::string summary;
  for (const auto& [name, value] : line.items()) {
    if (name == "step" || !value.is_number()) continue;
    summary += field(kSummaryValue, kDelimited,
                     field(kTag, kDelimited, concat(section, "/", name)) +
                         field(kSimpleValue, kFourBytes, bytes_of(value.get<float>())));
  }
  return record(line.at("step"), kSummary, summary);
}

}  // namespace voxfit::events
