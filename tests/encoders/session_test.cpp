#include <gtest/gtest.h>

#include "base/error.h"
#include "encoders/running/session.h"
#include "zubda/interrupt.h"

namespace zubda::encoders {
namespace {

/// Gives the colours of a picture of one pixel.
Model colour_model() {
  Model model;
  const ImagePreparation& image = model.config.image.emplace(
      ImagePreparation{.height = 1, .width = 1, .scaled_height = 1, .scaled_width = 1, .rescale = 1});
  model.graph.add(image.first_node());
  model.graph.features = model.graph.add({.op = Op::kMean});
  return model;
}

/// The colour (10, 20, 30).
Example one_pixel() {
  constexpr uint8_t kPng[] = {
      137, 80, 78, 71, 13,  10, 26,  10,  0,  0,   0,   13, 73, 72, 68, 82, 0,  0,  0,   1,   0,  0,   0,
      1,   8,  2,  0,  0,   0,  144, 119, 83, 222, 0,   0,  0,  12, 73, 68, 65, 84, 120, 156, 99, 224, 18,
      145, 3,  0,  0,  104, 0,  61,  84,  8,  163, 247, 0,  0,  0,  0,  73, 69, 78, 68,  174, 66, 96,  130};
  return {.name = "pixel", .content = {std::begin(kPng), std::end(kPng)}, .holds_picture = true};
}

TEST(EncoderSession, OutlivesAFailedInputAThrowingCallerAndAnInterrupt) {
  const Model model = colour_model();
  Runtime runtime({.threads = 2});
  Session session(runtime, {&model}, {.batch = 2});
  std::vector<Example> examples(5, one_pixel());
  examples[1].content.resize(40);
  const std::span<const size_t> outputs(&model.graph.features, 1);

  size_t seen = 0;
  const auto leave = [&](const Session::Result& /*result*/) {
    if (++seen == 3) throw std::logic_error("gone");
  };
  EXPECT_THROW(session.run(examples, outputs, leave), std::logic_error);
  EXPECT_EQ(seen, 3U);

  seen = 0;
  {
    const InterruptCheck check([&] { return seen != 0; });
    EXPECT_THROW(session.run(examples, outputs, [&](const Session::Result& /*result*/) { ++seen; }),
                 Interrupted);
  }
  EXPECT_EQ(seen, 2U);

  std::vector<float> blues;
  session.run(examples, outputs, [&](const Session::Result& result) {
    blues.push_back(result.problem.empty() ? result.outputs[0][2] : -1);
  });
  EXPECT_EQ(blues, (std::vector<float>{30, -1, 30, 30, 30}));
}

}  // namespace
}  // namespace zubda::encoders
