#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "voxfit/data/audio_paths.h"

namespace voxfit {

// What a table's column or a JSON object's key stands for.
enum class Role : uint8_t { kPath, kText, kSpeaker, kId, kSeconds, kOffset, kStart, kEnd };

// The usual names of each role, and which of a row's fields play them.
class FieldRoles {
 public:
  // Letter case, and the choice of a space, "-" or "_", make no difference to a name.
  static bool is_known(std::string_view name);

  // Where several names of a role are present, the most usual one is taken.
  explicit FieldRoles(std::span<const std::string> names);

  std::optional<size_t> place_of(Role role) const { return chosen_[static_cast<size_t>(role)].place; }

  // Why rows with these fields cannot serve, as in `no "text"`; empty if they can.
  std::string lack(CorpusOptions::Needs needs) const;
  bool is_needed(Role role, CorpusOptions::Needs needs) const;

  // Fills `row` from its fields, which are in the order of the names.
  void fill(ManifestRow& row, std::span<std::string> values) const;

  PathBase::Rule path_rule() const;

  static constexpr std::array kRoles{Role::kPath,    Role::kText,   Role::kSpeaker, Role::kId,
                                     Role::kSeconds, Role::kOffset, Role::kStart,   Role::kEnd};

 private:
  struct Choice {
    std::optional<size_t> place;
    std::string_view name;
    bool repeated = false;
  };

  std::string_view name_of(Role role) const { return chosen_[static_cast<size_t>(role)].name; }

  std::array<Choice, kRoles.size()> chosen_;
};

}  // namespace voxfit
