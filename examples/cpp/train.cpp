// Trains a small CTC recogniser with no Python in the process: train LIST OUT [STEPS]

#include <iostream>

#include "voxfit/commands/commands.h"

int main(int count, char** words) try {
  if (count < 3) {
    std::cerr << "usage: train LIST OUT [STEPS]\n";
    return 2;
  }
  const voxfit::Json settings = {
      {"model", {{"family", "ctc"}, {"layers", 2}, {"width", 96}, {"subsampling_channels", 16}}},
      {"data.train", words[1]},
      {"out", words[2]},
      {"steps", count > 3 ? words[3] : "300"},
      {"tokens", "char"},
      {"batch", 16},
      {"memory", "1GiB"}};

  voxfit::Host host;
  host.notice = [](const std::string& text) { std::cerr << text << '\n'; };
  host.on_step = [](const voxfit::Json& step) {
    std::cout << "step " << step["step"] << ", loss " << step["loss"] << '\n';
    return true;
  };
  const voxfit::Reply reply = voxfit::run_command({.command = "train", .recipe = settings}, host);
  std::cerr << reply.result.value("error", reply.text) << '\n';
  return reply.status;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
