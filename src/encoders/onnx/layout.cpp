#include "encoders/onnx/layout.h"

#include "base/error.h"

namespace zubda::encoders::onnx {
namespace {

Layout joined(const std::vector<Layout::Axes>& dimensions, int64_t offset) {
  Layout layout = {{}, {}, offset};
  for (const Layout::Axes& axes : dimensions) {
    layout.shape.push_back(1);
    for (const Layout::Axis& axis : axes) layout.shape.back() *= layout.axes.emplace_back(axis).size;
  }
  layout.axes = Layout::merged(layout.axes);
  return layout;
}

}  // namespace

Layout Layout::of(const Axes& dimensions, int64_t offset) {
  std::vector<Axes> each;
  for (const Axis& axis : dimensions) each.push_back({axis});
  return joined(each, offset);
}

Layout::Axes Layout::merged(const Axes& all) {
  Axes fewest;
  for (const Axis& axis : all) {
    if (axis.size == 1) continue;
    if (!fewest.empty() && fewest.back().stride == axis.size * axis.stride) {
      fewest.back() = {fewest.back().size * axis.size, axis.stride};
    } else {
      fewest.push_back(axis);
    }
  }
  return fewest;
}

std::vector<Layout::Axes> Layout::dimensions() const {
  std::vector<Axes> all;
  Axes left(axes.rbegin(), axes.rend());
  for (int64_t wanted : shape) {
    for (all.emplace_back(); wanted > 1;) {
      Axis& next = left.back();
      const int64_t taken = std::min(wanted, next.size);
      if (wanted % taken != 0 || next.size % taken != 0) fail("mixes up rows and channels");
      next.size /= taken;
      wanted /= taken;
      all.back().push_back({taken, next.stride * next.size});
      if (next.size == 1) left.pop_back();
    }
  }
  return all;
}

Layout Layout::transposed(const Dims& order) const {
  const std::vector<Axes> old = dimensions();
  std::vector<Axes> moved;
  for (const int64_t dimension : order) moved.push_back(old[dimension]);
  return joined(moved, offset);
}

Layout Layout::cut(const Cut& kept) const {
  if (kept.count == shape[kept.axis] && kept.step == 1) return *this;
  std::vector<Axes> all = dimensions();
  if (all[kept.axis].size() != 1 || kept.step != 1 || kept.count == 0)
    fail("takes a part that is not supported");
  Axis& axis = all[kept.axis][0];
  axis.size = kept.count;
  return joined(all, offset + kept.first * axis.stride);
}

Layout Layout::with_channels(int64_t channels) const {
  std::vector<Axes> all = dimensions();
  for (Axes& each : all) {
    for (Axis& axis : each) axis.stride = axis.stride / shape.back() * channels;
  }
  all.back() = {{channels, 1}};
  return joined(all, 0);
}

}  // namespace zubda::encoders::onnx
