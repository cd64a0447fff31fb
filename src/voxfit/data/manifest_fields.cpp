#include "voxfit/data/manifest_fields.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "voxfit/base/text.h"
#include "voxfit/base/units.h"

namespace voxfit {
namespace {

// In the order of Role. Names that can also mean something else, such as "source", come last.
const std::array<std::vector<std::string_view>, FieldRoles::kRoles.size()>& usual_names() {
  static const std::array<std::vector<std::string_view>, FieldRoles::kRoles.size()> names{{
      {"path", "audio_filepath", "file_name", "audio_path", "audio_file", "wav_path", "wav_filename",
       "file_path", "filepath", "filename", "audio", "wav", "file", "source"},
      {"text", "sentence", "transcript", "transcription", "normalized_text", "wrd", "words", "txt", "target"},
      {"speaker", "spk", "speaker_id", "spk_id", "client_id", "label"},
      {"id", "key", "utt_id", "utterance_id", "utt"},
      {"duration", "seconds", "dur", "source_len"},
      {"offset"},
      {"start", "start_time", "begin", "begin_time"},
      {"end", "end_time", "stop"},
  }};
  return names;
}

std::string plain_name(std::string_view name) {
  std::string plain = lower_case(normalize_text(name));
  std::ranges::replace_if(plain, [](char letter) { return letter == ' ' || letter == '-'; }, '_');
  return plain;
}

}  // namespace

bool FieldRoles::is_known(std::string_view name) {
  const std::string plain = plain_name(name);
  return std::ranges::any_of(usual_names(),
                             [&](const auto& names) { return std::ranges::count(names, plain) > 0; });
}

FieldRoles::FieldRoles(std::span<const std::string> names) {
  std::vector<std::string> plain(names.size());
  std::ranges::transform(names, plain.begin(), plain_name);
  for (size_t role = 0; role < chosen_.size(); ++role) {
    const auto& usual = usual_names()[role];
    const auto name = std::ranges::find_first_of(usual, plain);
    chosen_[role].name = name == usual.end() ? usual.front() : *name;
    if (name == usual.end()) continue;
    chosen_[role].place = std::ranges::find(plain, *name) - plain.begin();
    chosen_[role].repeated = std::ranges::count(plain, *name) > 1;
  }
}

bool FieldRoles::is_needed(Role role, CorpusOptions::Needs needs) const {
  return role == Role::kPath || (role == Role::kText && needs == CorpusOptions::Needs::kText) ||
         (role == Role::kSpeaker && needs == CorpusOptions::Needs::kSpeaker) ||
         (role == Role::kOffset && place_of(role) && name_of(Role::kPath) == "audio_filepath");
}

std::string FieldRoles::lack(CorpusOptions::Needs needs) const {
  for (const Role role : kRoles) {
    const Choice& choice = chosen_[static_cast<size_t>(role)];
    if (is_needed(role, needs) && (!choice.place || choice.repeated))
      return concat(choice.repeated ? "more than one" : "no", " \"", choice.name, "\"");
  }
  return "";
}

void FieldRoles::fill(ManifestRow& row, std::span<std::string> values) const {
  const auto value = [&](Role role) { return place_of(role) ? std::move(values[*place_of(role)]) : ""; };
  row.path = value(Role::kPath);
  row.text = value(Role::kText);
  row.speaker = value(Role::kSpeaker);
  row.id = trim(value(Role::kId));

  const std::string seconds = value(Role::kSeconds);
  row.declared_seconds = parse_number(seconds);
  // FunASR counts frames of 10 ms.
  if (row.declared_seconds && name_of(Role::kSeconds) == "source_len") *row.declared_seconds /= 100;

  const auto from = parse_number(value(Role::kStart));
  const auto to = parse_number(value(Role::kEnd));
  row.has_unread_times = from && to && place_of(Role::kText);
  if (row.has_unread_times && !is_needed(Role::kOffset, {})) row.declared_seconds = *to - *from;

  // Only NeMo's rows are segments: in others, an offset often says where a clip was cut from.
  const std::string offset = is_needed(Role::kOffset, {}) ? value(Role::kOffset) : "";
  if (!trim(offset).empty()) {
    const auto start = parse_number(offset);
    if (!start || (!row.declared_seconds && !trim(seconds).empty())) {
      row.refuse(kMalformedRow, "the offset is ", excerpt(offset), " and the duration ", excerpt(seconds),
                 ", but they must be numbers of seconds, such as 12.5.");
      return;
    }
    row.segment = Segment{*start};
    if (row.declared_seconds.value_or(0) != 0) row.segment->end = *start + *row.declared_seconds;
    row.declared_seconds.reset();
  }
}

PathBase::Rule FieldRoles::path_rule() const {
  // 3D-Speaker's lists also have a column named "path".
  const bool beside = (name_of(Role::kPath) == "path" || name_of(Role::kPath) == "file_name") &&
                      (place_of(Role::kText) || name_of(Role::kSpeaker) != "spk");
  return beside ? PathBase::Rule::kBesideList : PathBase::Rule::kWorkingFolder;
}

}  // namespace voxfit
