#pragma once

#include "voxfit/base/settings.h"
#include "voxfit/nn/parameters.h"
#include "voxfit/ops/pass.h"

namespace voxfit {

struct Sequences {
  Var rows;
  Packing packing;
};

// From filter banks to the frames that a loss aligns with the text.
class Encoder {
 public:
  virtual ~Encoder() = default;
  virtual int64_t width() const = 0;
  virtual int64_t frames_for(int64_t input_frames) const = 0;

  // The features are in fp32, and the result has the type of the products.
  virtual Sequences encode(Pass& pass, const Sequences& features) const = 0;
};

// Each reads its `model.*` keys, and declares its parameters under "encoder".
std::unique_ptr<Encoder> make_conformer(Settings& settings, Parameters& parameters, int64_t bins);
std::unique_ptr<Encoder> make_lstm_encoder(Settings& settings, Parameters& parameters, int64_t bins);

inline constexpr int64_t kWidestLayer = 65536;
inline constexpr int64_t kMostLayers = 256;

// A model's dropout rate under `key`, unless `dropout` overrides them all.
inline float dropout_rate(Settings& settings, const std::string& key, double fallback) {
  constexpr double kHighest = 0.99;
  const double own = settings.number(key, fallback, 0, kHighest);
  return static_cast<float>(settings.optional_number("dropout", 0, kHighest).value_or(own));
}

inline void require_heads(int64_t width, int64_t heads, const std::string& key) {
  constexpr int64_t kWidestHead = 256;
  if (width % heads == 0 && width / heads <= kWidestHead) return;
  throw InputError("model.width is ", width, " and ", key, " is ", heads,
                   ", but the heads must share the width evenly, with at most ", kWidestHead,
                   " each. Change one of them.");
}

}  // namespace voxfit
