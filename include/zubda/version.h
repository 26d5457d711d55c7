#pragma once

#include <string_view>

namespace zubda {

/// Of the library that is running, such as "0.2.0".
std::string_view version();

}  // namespace zubda
