#pragma once

namespace zubda {

enum class Activation { kNone, kSilu, kGelu, kGeluTanh, kRelu };

}  // namespace zubda
