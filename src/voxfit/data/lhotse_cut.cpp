#include "voxfit/data/lhotse_cut.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "voxfit/base/text.h"
#include "voxfit/data/scp_entry.h"

namespace voxfit {
namespace {

using Object = nlohmann::json;

constexpr std::array kTellingKeys{"recording", "supervisions", "tracks", "sources", "recording_id"};

const Object& member(const Object& object, const char* key, bool (Object::*is_right)() const noexcept) {
  const auto found = object.find(key);
  if (found == object.end() || !((*found).*is_right)())
    throw InputError("the cut's \"", key,
                     "\" is missing, or is not as Lhotse writes it. Make the cuts again.");
  return *found;
}

double number_in(const Object& object, const char* key) { return member(object, key, &Object::is_number); }
std::string text_in(const Object& object, const char* key) { return member(object, key, &Object::is_string); }

std::string optional_text_in(const Object& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? ""
         : found->is_number()                      ? found->dump()
                                                   : text_in(object, key);
}

// A cut has one channel or a list of them, by the recording's numbers; each source lists those that it holds.
void find_audio(const Object& cut, const Object& recording, ManifestRow& row) {
  const Object channel = cut.value("channel", Object(0));
  const Object wanted = channel.is_array() ? channel : Object::array({channel});
  for (const Object& source : member(recording, "sources", &Object::is_array)) {
    const Object& held = member(source, "channels", &Object::is_array);
    const auto place = wanted.size() == 1 ? std::find(held.begin(), held.end(), wanted[0]) : held.end();
    if (held != wanted && place == held.end()) continue;
    const std::string type = text_in(source, "type");
    if (type == "command") {
      read_scp_entry(text_in(source, "source") + '|', row);
    } else if (type == "file") {
      row.path = text_in(source, "source");
    } else {
      throw InputError("the audio is of type ", excerpt(type),
                       ", but must be a file. Save it with save_audios().");
    }
    if (held != wanted) row.channel = static_cast<int32_t>(place - held.begin());
    return;
  }
  throw InputError(
      "the cut's channels are neither one channel nor all of one file. Split it with to_mono().");
}

double speed_of(const Object& recording) {
  double speed = 1;
  if (!recording.contains("transforms")) return speed;
  for (const Object& transform : member(recording, "transforms", &Object::is_array)) {
    const std::string name = text_in(transform, "name");
    if (name == "Speed") {
      speed *= number_in(member(transform, "kwargs", &Object::is_object), "factor");
    } else if (name != "Resample") {
      throw InputError("the recording has the transform ", excerpt(name),
                       ", but only Speed and Resample are applied. Save the audio with save_audios().");
    }
  }
  if (!(speed >= 0.5 && speed <= 2))
    throw InputError("the recording's speed is ", speed, ", but must be from 0.5 to 2. Leave it out.");
  return speed;
}

}  // namespace

bool is_lhotse_key(std::string_view key) {
  return key == "start" || key == "channel" || std::ranges::count(kTellingKeys, key) > 0;
}

bool is_lhotse_object(const Object& object) {
  return std::ranges::any_of(kTellingKeys, [&](const char* key) { return object.contains(key); });
}

std::vector<ManifestRow> read_lhotse_cut(const Object& cut, const ManifestRow& place,
                                         CorpusOptions::Needs needs) {
  if (cut.contains("tracks"))
    throw InputError("the cut mixes or joins several others. Save the audio with save_audios().");
  if (!cut.contains("recording")) {
    throw InputError(
        "found one of Lhotse's objects, but a cut with its recording is needed. Join the recordings ",
        "and supervisions with: lhotse cut simple");
  }
  const Object& recording = member(cut, "recording", &Object::is_object);
  ManifestRow whole = place;
  find_audio(cut, recording, whole);
  if (!whole.fault.empty() || whole.path.size() > kLongestPath) return {whole};
  whole.speed = speed_of(recording);

  const double start = number_in(cut, "start");
  const double duration = number_in(cut, "duration");
  // Lhotse's times are those after the change of speed.
  const auto segment = [&](double from, double seconds) {
    return Segment{(start + from) * whole.speed, (start + from + seconds) * whole.speed};
  };

  const Object supervisions =
      cut.contains("supervisions") ? member(cut, "supervisions", &Object::is_array) : Object::array();
  if (supervisions.empty()) {
    if (needs != CorpusOptions::Needs::kAudio) throw InputError("the cut has no supervision. Leave it out.");
    whole.id = optional_text_in(cut, "id");
    whole.segment = segment(0, duration);
    return {whole};
  }
  std::vector<ManifestRow> rows;
  for (const Object& supervision : supervisions) {
    constexpr double kRounding = 0.01;
    ManifestRow& row = rows.emplace_back(whole);
    const double from = number_in(supervision, "start");
    const double seconds = number_in(supervision, "duration");
    row.segment = segment(from, seconds);
    row.id = optional_text_in(supervisions.size() > 1 ? supervision : cut, "id");
    row.text = optional_text_in(supervision, "text");
    row.speaker = optional_text_in(supervision, "speaker");
    if (from < -kRounding || from + seconds > duration + kRounding) {
      row.refuse(kStraySegment, "the supervision runs from ", from, " to ", from + seconds, " s in a cut of ",
                 duration, " s. Make the cuts with trim_to_supervisions(keep_overlapping=False).");
    } else if (needs == CorpusOptions::Needs::kText && supervision.value("text", Object()).is_null()) {
      row.refuse(kMalformedRow, "the supervision ", excerpt(row.id),
                 " has no text. Add it, or leave the cut out.");
    }
  }
  return rows;
}

}  // namespace voxfit
