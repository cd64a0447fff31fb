#include "voxfit/data/text_stream.h"

#include <iconv.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>

#include "voxfit/base/error.h"
#include "voxfit/base/text.h"

namespace voxfit {
namespace {

constexpr int kStreamBlockBytes = 32768;

// No encoding takes more bytes of UTF-8 than this for one of its own.
constexpr int kMostGrowth = 12;

iconv_t open_converter(const std::string& encoding) {
  // iconv's suffixes, such as //IGNORE, would drop text unseen.
  if (encoding.find('/') == std::string::npos) {
    iconv_t converter = ::iconv_open("UTF-8", encoding.c_str());
    if (reinterpret_cast<intptr_t>(converter) != -1) return converter;
  }
  throw InputError("data.encoding is ", excerpt(encoding),
                   ", but must be a name that `iconv -l` lists, such as gbk, cp949, cp1252 or utf-16.");
}

}  // namespace

struct TextStream::State {
  State(const Path& path, const std::string& name)
      : file(path), encoding(name.empty() ? "UTF-8" : name), converter(open_converter(encoding)) {
    if (!source) throw Error(path.string(), ": cannot open it: too many files are open.");
  }

  // Appends to `pending`. False at the end of the file.
  bool read_more() {
    const size_t kept = pending.size();
    pending.resize(kept + kStreamBlockBytes);
    const int count = ::gzread(source.get(), &pending[kept], kStreamBlockBytes);
    int status = Z_OK;
    ::gzerror(source.get(), &status);
    if (status != Z_OK) {
      throw InputError(file.path().string(), ": cannot be read to its end: it is damaged or cut short. ",
                       "Copy it again.");
    }
    pending.resize(kept + count);
    return count > 0;
  }

  InputFile file;
  std::string encoding;
  struct CloseConverter {
    void operator()(void* open) const { ::iconv_close(open); }
  };
  std::unique_ptr<void, CloseConverter> converter;
  struct CloseSource {
    void operator()(gzFile open) const { ::gzclose(open); }
  };
  std::unique_ptr<gzFile_s, CloseSource> source{::gzdopen(::dup(file.descriptor()), "rb")};
  std::string pending;  // read, but not yet converted
  bool ended = false;
};

TextStream::TextStream(const Path& path, const std::string& encoding)
    : state_(std::make_unique<State>(path, encoding)) {}
TextStream::~TextStream() = default;

const Path& TextStream::path() const { return state_->file.path(); }
const std::string& TextStream::encoding() const { return state_->encoding; }

double TextStream::share_read() const {
  return static_cast<double>(::gzoffset(state_->source.get())) /
         static_cast<double>(std::max<int64_t>(state_->file.size(), 1));
}

std::string TextStream::next_block() {
  std::string text;
  while (text.empty() && !state_->ended) {
    std::string& pending = state_->pending;
    const bool more = state_->read_more();
    text.resize(kMostGrowth * (pending.size() + 1));
    char* from = pending.data();
    char* to = text.data();
    size_t unread = pending.size();
    size_t room = text.size();
    // At the end, a null input makes the converter give up any letter that it was holding back.
    const bool failed = ::iconv(state_->converter.get(), pending.empty() ? nullptr : &from, &unread, &to,
                                &room) == static_cast<size_t>(-1);
    // A letter that the block's end has cut in two is completed by the next block.
    const bool invalid = failed && !(errno == EINVAL && more);
    text.resize(text.size() - room);
    pending.erase(0, pending.size() - unread);
    if (invalid) text += '\0';
    state_->ended = invalid || !more;
  }
  return text;
}

}  // namespace voxfit
