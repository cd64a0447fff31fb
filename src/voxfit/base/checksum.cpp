#include "voxfit/base/checksum.h"

#include <zlib.h>

#include "voxfit/base/units.h"

namespace voxfit {

uint32_t checksum_of(const Path& path) {
  const InputFile file(path);
  uLong sum = 0;
  for (int64_t offset = 0; offset < file.size(); offset += 256 * kKiB) {
    const std::string block = file.read(offset, 256 * kKiB);
    sum = crc32_z(sum, reinterpret_cast<const Bytef*>(block.data()), block.size());
  }
  return static_cast<uint32_t>(sum);
}

}  // namespace voxfit
