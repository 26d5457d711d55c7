#pragma once

#include "encoders/running/model.h"

namespace zubda::encoders {

struct DataOptions {
  /// Whether they are to be scored. Then empty rows are left out, and labels are read: if some examples have
  /// one, each that has none, or an unknown one, has a problem. Otherwise every row gives an example.
  bool labelled = false;
  size_t most_bytes = size_t{1} << 30;  ///< Of all the files that list or hold examples.
  bool for_training = false;            ///< Whether train/ is read too, where a folder has val/ beside it.
};

/// The examples in a folder of class folders, a folder with labels.csv, a plain folder, a CSV, TSV or JSON
/// Lines file, or a file of lines; or one picture. An error if there are none.
std::vector<Example> read_examples(const Path& path, const Model& model, const DataOptions& options);
/// The same from standard input, whose form is told from what it holds. There may be none.
std::vector<Example> read_piped_examples(const Model& model, const DataOptions& options);
/// What examples that are kept leave of DataOptions::most_bytes.
size_t bytes_left_after(std::span<const Example> examples, size_t most_bytes);
/// Whether the name ends like that of a file of examples.
bool is_data_name(const Path& path);

}  // namespace zubda::encoders
