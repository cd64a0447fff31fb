#include "voxfit/models/families.h"

#include "voxfit/models/ecapa/ecapa.h"
#include "voxfit/models/gpt2/gpt2.h"
#include "voxfit/models/own/own_task.h"
#include "voxfit/models/paraformer/paraformer.h"
#include "voxfit/models/transducer/recognizer.h"

namespace voxfit {

std::unique_ptr<Task> make_task(Settings& settings, const Host& host) {
  const std::string family =
      settings.choice("model.family", {"transducer", "ctc", "paraformer", "gpt2", "ecapa", "own"});
  if (family == "own") return make_own_task(settings, host);
  if (family == "paraformer") return make_paraformer(settings, host);
  if (family == "gpt2") return make_gpt2(settings, host);
  if (family == "ecapa") return make_ecapa(settings, host);
  return make_recognizer(settings, host, family == "transducer");
}

}  // namespace voxfit
