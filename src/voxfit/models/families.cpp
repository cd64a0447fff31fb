#include "voxfit/models/families.h"

#include "voxfit/models/transducer/recognizer.h"

namespace voxfit {

std::unique_ptr<Task> make_task(Settings& settings, const Host& host) {
  return make_recognizer(settings, host,
                         settings.choice("model.family", {"transducer", "ctc"}) == "transducer");
}

}  // namespace voxfit
