#include "encoders/onnx/flow.h"

#include "base/error.h"

namespace zubda::encoders::onnx {

Value value_of(Flow flow) {
  Constant only_shape = {flow.layout.shape, false, [](size_t, size_t) -> std::vector<double> {
                           fail("needs a constant where it is given the model's own values");
                         }};
  return {std::move(only_shape), std::move(flow)};
}

void refuse_padding() {
  fail("depends on the padding of the file's fixed length, so the file needs a free length");
}

Flow& FlowCall::settled(size_t index, Stage also) const {
  Flow* found = flow(index);
  if (found == nullptr || (found->stage != Stage::kValues && found->stage != also))
    fail("is not supported for these inputs");
  settle(*found, composer);
  return *found;
}

Flow& FlowCall::whole(size_t index, Stage also) const {
  Flow& found = settled(index, also);
  if (static_cast<int64_t>(count_of(found.layout.shape)) != items * rows_of(found) * channels_of(found))
    fail("works on a part of a layer's values, which is not supported");
  return found;
}

Flow FlowCall::as_maps(size_t node) const {
  const Flow flow = {node, {}};
  const int64_t channels = channels_of(flow);
  const auto width = static_cast<int64_t>(shape_of(flow).width);
  return {node, Layout::of({{items, rows_of(flow) * channels},
                            {channels, 1},
                            {rows_of(flow) / width, width * channels},
                            {width, channels}})};
}

Flow FlowCall::as_tokens(size_t node) const {
  const Flow flow = {node, {}};
  const int64_t channels = channels_of(flow);
  return {node, Layout::of({{items, rows_of(flow) * channels}, {rows_of(flow), channels}, {channels, 1}})};
}

}  // namespace zubda::encoders::onnx
