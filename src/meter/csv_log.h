#pragma once

#include "base/json.h"

// A CSV file to which the meter adds a row for each run, and which people edit in between.
namespace zubda::meter {

/// Puts each value under the column of its name, with the file's own separator, decimal mark and line ends.
/// Other columns and lines stay as they are, and a column that is missing is added on the right. Starts the
/// file if there is none. Processes may do so at the same time.
void append_to_csv_log(const Path& name, const Json::Object& row);
/// Fails where append_to_csv_log() would.
void check_csv_log(const Path& file, const Json::Object& row);

}  // namespace zubda::meter
