#pragma once

#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>

#include "voxfit/base/files.h"
#include "voxfit/base/random.h"

namespace voxfit {

// The file in cache_folder() that holds what was made from the inputs digested into `name`.
Path cache_path(Key name, std::string_view extension);

// A cached list whose entries each have a small fixed-size record, which is mapped, and a payload of any
// size, which is read when asked for. The file holds
//   payloads | for each entry, where its payload ends and its record | footer
// and is only ever replaced whole, so an open table is unaffected by other processes. Safe from many threads.
class CacheTable {
 public:
  // What the owner keeps about the table as a whole.
  struct Summary {
    uint64_t source = 0;   // a digest of what it was made from
    uint64_t content = 0;  // a digest of what it holds
  };

  class Writer {
   public:
    explicit Writer(const Path& path) : file_(path), records_file_(path) {}

    // All records of a table are of one type.
    template <class Record>
    void add(const Record& record, std::string_view payload) {
      static_assert(std::has_unique_object_representations_v<Record>);
      add_bytes({reinterpret_cast<const char*>(&record), sizeof record}, payload);
    }

    std::unique_ptr<const CacheTable> finish(Summary summary);

   private:
    void add_bytes(std::string_view record, std::string_view payload);
    void flush();

    AtomicFile file_;
    AtomicFile records_file_;  // never committed: it holds the records until the payloads are complete
    std::string payloads_, records_;
    int64_t payload_bytes_ = 0, entries_ = 0, stride_ = 0;
  };

  // Null if the file is missing or damaged.
  static std::unique_ptr<const CacheTable> open(const Path& path);

  ~CacheTable();
  CacheTable(const CacheTable&) = delete;
  CacheTable& operator=(const CacheTable&) = delete;

  int64_t size() const { return footer_.entries; }
  Summary summary() const { return footer_.summary; }

  template <class Record>
  Record record(int64_t entry) const {
    Record record;
    std::memcpy(&record, slot(entry) + sizeof(int64_t), sizeof record);
    return record;
  }

  int64_t payload_size(int64_t entry) const { return payload_end(entry) - payload_end(entry - 1); }
  std::string payload(int64_t entry) const;
  std::string payload_bytes(int64_t first, int64_t count) const {
    return file_.read(first, count);
  }  // of all, end to end

 private:
  struct Footer {
    int64_t payload_bytes = 0, entries = 0, stride = 0;
    Summary summary;
    uint64_t checksum = 0;  // of every byte before it
  };

  explicit CacheTable(const Path& path) : file_(path) {}
  void map(const Footer& footer);
  const char* slot(int64_t entry) const;
  int64_t payload_end(int64_t entry) const;

  InputFile file_;
  Footer footer_;
  char* mapping_ = nullptr;
  int64_t mapping_start_ = 0;
};

}  // namespace voxfit
