#include "voxfit/data/cache_table.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <iomanip>

#include "voxfit/base/digest.h"
#include "voxfit/base/error.h"
#include "voxfit/base/units.h"

namespace voxfit {
namespace {

// Raise this when a table's layout changes, or what is derived from the same inputs.
constexpr uint64_t kCacheVersion = 3;

constexpr int64_t kBlockBytes = 64 * kKiB;

template <class Value>
std::string_view bytes_of(const Value& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// Reads rather than maps, so that the bytes do not become resident.
template <class Use>
void for_each_block(const InputFile& file, int64_t bytes, const Use& use) {
  for (int64_t start = 0; start < bytes; start += kBlockBytes)
    use(file.read(start, std::min(kBlockBytes, bytes - start)));
}

uint64_t checksum(const InputFile& file, int64_t bytes) {
  Key sum;
  for_each_block(file, bytes, [&](std::string_view block) { sum = digest(sum, block); });
  return sum.bits;
}

}  // namespace

Path cache_path(Key name, std::string_view extension) {
  return cache_folder() /
         concat(std::hex, std::setfill('0'), std::setw(16), name.at(kCacheVersion).bits, extension);
}

void CacheTable::Writer::add_bytes(std::string_view record, std::string_view payload) {
  ++entries_;
  stride_ = static_cast<int64_t>(sizeof payload_bytes_ + record.size());
  payload_bytes_ += std::ssize(payload);
  payloads_ += payload;
  records_.append(bytes_of(payload_bytes_)).append(record);
  if (std::ssize(payloads_) + std::ssize(records_) >= kBlockBytes) flush();
}

void CacheTable::Writer::flush() {
  file_.write(payloads_);
  records_file_.write(records_);
  payloads_.clear();
  records_.clear();
}

std::unique_ptr<const CacheTable> CacheTable::Writer::finish(Summary summary) {
  flush();
  const InputFile records(records_file_.temporary());
  for_each_block(records, records.size(), [&](std::string_view block) { file_.write(block); });
  Footer footer{payload_bytes_, entries_, stride_, summary};
  file_.write(bytes_of(footer).substr(0, offsetof(Footer, checksum)));
  // Opened before it takes its name, which another process may take over at once.
  std::unique_ptr<CacheTable> table(new CacheTable(file_.temporary()));
  footer.checksum = checksum(table->file_, table->file_.size());
  file_.write(bytes_of(footer.checksum));
  file_.commit();
  table->map(footer);
  return table;
}

std::unique_ptr<const CacheTable> CacheTable::open(const Path& path) {
  try {
    std::unique_ptr<CacheTable> table(new CacheTable(path));
    const InputFile& file = table->file_;
    Footer footer;
    const int64_t footer_start = file.size() - int64_t{sizeof footer};
    if (footer_start < 0) return nullptr;
    file.read(footer_start, sizeof footer).copy(reinterpret_cast<char*>(&footer), sizeof footer);
    if (footer.checksum != checksum(file, file.size() - int64_t{sizeof footer.checksum})) return nullptr;
    table->map(footer);
    return table;
  } catch (const InputError&) {
    return nullptr;
  }
}

void CacheTable::map(const Footer& footer) {
  footer_ = footer;
  mapping_start_ = footer.payload_bytes - footer.payload_bytes % ::sysconf(_SC_PAGESIZE);
  void* mapping = ::mmap(nullptr, file_.size() - mapping_start_, PROT_READ, MAP_SHARED, file_.descriptor(),
                         mapping_start_);
  if (mapping == MAP_FAILED) {
    throw Error(file_.path().string(),
                ": cannot map it into memory. Set VOXFIT_CACHE to a folder on a local disk.");
  }
  mapping_ = static_cast<char*>(mapping);
}

CacheTable::~CacheTable() {
  if (mapping_ != nullptr) ::munmap(mapping_, file_.size() - mapping_start_);
}

const char* CacheTable::slot(int64_t entry) const {
  require(entry >= 0 && entry < size(), "Asked for entry ", entry, " of ", size());
  return mapping_ + (footer_.payload_bytes - mapping_start_) + entry * footer_.stride;
}

int64_t CacheTable::payload_end(int64_t entry) const {
  int64_t end = 0;
  if (entry != -1) std::memcpy(&end, slot(entry), sizeof end);
  return end;
}

std::string CacheTable::payload(int64_t entry) const {
  return file_.read(payload_end(entry - 1), payload_size(entry));
}

}  // namespace voxfit
