#include "voxfit/data/scp_entry.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "voxfit/base/text.h"
#include "voxfit/base/units.h"

namespace voxfit {
namespace {

using Words = std::vector<std::string>;

bool is_among(std::string_view word, std::string_view options) {
  return std::ranges::count(split_words(options), word) > 0;
}

bool is_pipe(std::string_view word) { return is_among(word, "- pipe: pipe:0 pipe:1 /dev/stdin /dev/stdout"); }
bool is_option(std::string_view word) { return word.size() > 1 && word.starts_with('-'); }

// The words of each command, given a line that ends in "|". Empty if a shell would do more than take quotes
// off.
std::optional<std::vector<Words>> split_pipeline(std::string_view line) {
  std::vector<Words> commands;
  Words words;
  std::string word;
  char quote = 0;
  for (size_t at = 0; at < line.size(); ++at) {
    const char letter = line[at];
    if (quote != '\'' && (letter == '$' || letter == '`')) return {};
    if (quote != 0) {
      if (quote == '"' && letter == '\\') return {};
      if (letter == quote) {
        quote = 0;
      } else {
        word += letter;
      }
    } else if (letter == '\'' || letter == '"') {
      quote = letter;
    } else if (letter == '\\' && at + 1 < line.size()) {
      word += line[++at];
    } else if (letter == ' ' || letter == '\t' || letter == '|') {
      if (!word.empty()) words.push_back(std::exchange(word, {}));
      if (letter == '|') commands.push_back(std::exchange(words, {}));
    } else if (constexpr std::string_view kSilence = "2>/dev/null";
               word.empty() && line.substr(at).starts_with(kSilence)) {
      at += kSilence.size() - 1;
    } else if (std::string_view(";&<>(){}*?").find(letter) != std::string_view::npos) {
      return {};
    } else {
      word += letter;
    }
  }
  if (!word.empty() || !words.empty()) return {};
  return commands;
}

// Finds the input of a command that changes only the container, the depth, the rate or the channels. Each
// parser accepts nothing but the words that it lists.
class Conversion {
 public:
  explicit Conversion(const Words& words) : rest_(words) {
    const std::string program = Path(take()).filename();
    understood = program == "sox"        ? parse_sox()
                 : program == "ffmpeg"   ? parse_ffmpeg()
                 : program == "flac"     ? parse_flac()
                 : program == "sph2pipe" ? parse_sph2pipe()
                                         : program == "cat" && take_input();
    understood = understood && rest_.empty() && !input.empty();
  }

  bool understood = false;
  std::string input;
  int32_t channel = kAllChannels;

 private:
  std::string take() {
    if (rest_.empty()) return "";
    const std::string& word = rest_.front();
    rest_ = rest_.subspan(1);
    return word;
  }

  std::string_view peek() const { return rest_.empty() ? std::string_view() : rest_.front(); }
  bool take_flag(std::string_view flags) { return is_among(peek(), flags) && !take().empty(); }
  bool take_valued(std::string_view options) { return take_flag(options) && !take().empty(); }

  bool take_input() {
    if (!input.empty() || is_option(peek())) return false;
    input = take();
    return !input.empty();
  }

  bool choose_channel(std::string_view number, int32_t first) {
    const auto chosen = channel == kAllChannels ? parse_channel(number, first) : std::nullopt;
    channel = chosen.value_or(channel);
    return chosen.has_value();
  }

  // Options before the input describe it, and would overrule its header.
  bool take_input_type(std::string_view option) {
    return peek() == option && rest_.size() > 1 && is_among(rest_[1], "wav .wav flac sph mp3 ogg opus") &&
           take_valued(option);
  }

  bool parse_sox() {
    constexpr std::string_view kGlobal = "-q -D -R -V0 -V1 -V2 --no-dither";
    while (take_flag(kGlobal) || take_input_type("-t")) {
    }
    if (!take_input()) return false;
    while (take_flag(kGlobal) || take_flag("-L -s -2 -c1 -b16 -r8000 -r16000 -r8k -r16k -twav") ||
           take_valued("-t -r -b -e -c --type --rate --bits --encoding --channels")) {
    }
    if (take() != "-") return false;
    while (!rest_.empty()) {
      if (take_flag("remix")) {
        if (!take_flag("-") && !choose_channel(take(), 1)) return false;
      } else if (take_flag("rate")) {
        take_flag("-q -l -m -h -v");
        if (parse_quantity(peek())) take();
      } else if (!take_valued("channels") && !take_flag("dither")) {
        return false;
      }
    }
    return true;
  }

  bool parse_ffmpeg() {
    const auto take_global = [&] {
      return take_flag("-y -nostdin -hide_banner -nostats -vn") || take_valued("-v -loglevel -threads");
    };
    while (take_global() || take_input_type("-f")) {
    }
    if (!take_flag("-i") || !take_input()) return false;
    while (true) {
      if (take_flag("-map_channel")) {
        const std::string place = take();
        if (!place.starts_with("0.0.") || !choose_channel(place.substr(4), 0)) return false;
      } else if (!take_global() && !take_valued("-f -ar -ac -ab -b:a -acodec -c:a -sample_fmt")) {
        return is_pipe(take());
      }
    }
  }

  bool parse_flac() {
    while (!rest_.empty()) {
      if (is_option(peek()) && peek().find_first_not_of("cdsf", 1) == std::string_view::npos) {
        take();
      } else if (!take_flag("--decode --stdout --silent --totally-silent --force") && !take_input()) {
        return false;
      }
    }
    return true;
  }

  bool parse_sph2pipe() {
    while (!rest_.empty()) {
      if (peek().starts_with("-c")) {
        const std::string option = take();
        if (!choose_channel(option == "-c" ? take() : option.substr(2), 1)) return false;
      } else if (!take_flag("-p") && !take_valued("-f") && !take_input()) {
        return false;
      }
    }
    return true;
  }

  std::span<const std::string> rest_;
};

bool read_pipeline(std::string_view line, ManifestRow& row) {
  const auto commands = split_pipeline(line);
  if (!commands) return false;
  for (const Words& words : *commands) {
    const Conversion conversion(words);
    const bool is_first = &words == &commands->front();
    if (!conversion.understood || is_pipe(conversion.input) == is_first) return false;
    if (is_first) row.path = conversion.input;
    if (conversion.channel == kAllChannels) continue;
    // An earlier conversion may have mixed the channels.
    if (!is_first) return false;
    row.channel = conversion.channel;
  }
  return !row.path.empty();
}

}  // namespace

std::optional<int32_t> parse_channel(std::string_view number, int32_t first) {
  constexpr int kMostChannels = 1024;
  const double channel = parse_number(number).value_or(-1) - first;
  if (channel < 0 || channel >= kMostChannels || channel != std::floor(channel)) return {};
  return static_cast<int32_t>(channel);
}

void read_scp_entry(std::string_view entry, ManifestRow& row) {
  if (entry.ends_with('|')) {
    if (read_pipeline(entry, row)) return;
    row.refuse("command", "found the command ", excerpt(entry),
               ", but commands are never run, and this one is no plain conversion of one file by sox, flac, "
               "ffmpeg or sph2pipe. Run it yourself, and list the file that it makes.");
  } else if (entry.find(".ark:") != std::string_view::npos) {
    row.refuse("unreadable audio", excerpt(entry),
               " is in a Kaldi archive. List the audio files themselves.");
  } else {
    const bool quoted = entry.size() > 2 && entry.starts_with('"') && entry.ends_with('"');
    row.path = quoted ? entry.substr(1, entry.size() - 2) : entry;
  }
}

}  // namespace voxfit
