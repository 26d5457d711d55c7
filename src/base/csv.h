#pragma once

#include "base/json.h"

namespace zubda {

/// Rows with the same keys, whose values are not lists or objects. Text that a spreadsheet would take for a
/// formula gets an apostrophe before it.
std::string to_csv(std::span<const Json::Object> rows);
/// One value, as to_csv() writes it.
std::string csv_cell(const Json& value);

}  // namespace zubda
