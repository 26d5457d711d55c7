#include "encoders/running/data.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/progress.h"
#include "base/table_file.h"
#include "base/text_file.h"
#include "base/units.h"
#include "base/words.h"
#include "encoders/running/labels.h"
#include "store/weight_files.h"

namespace zubda::encoders {
namespace {

using ColumnNames = std::initializer_list<std::string_view>;
const ColumnNames kTextColumns = {"text",      "sentence", "content",  "review", "input",
                                  "sentence1", "premise",  "question", "query"};
/// The second text's column, by the first's. text_pair goes with any.
constexpr std::pair<std::string_view, std::string_view> kPairColumns[] = {
    {"sentence1", "sentence2"}, {"premise", "hypothesis"}, {"question", "context"}, {"query", "passage"}};
const ColumnNames kFileColumns = {"file", "filename", "file_name", "image", "path"};
const ColumnNames kLabelColumns = {"label", "class", "category", "target", "labels"};
/// Those that cannot be read are taken up too, so that they are named and not passed over.
const ColumnNames kPictureEndings = {".jpg",  ".jpeg", ".jpe",  ".jfif", ".png",  ".avif",
                                     ".bmp",  ".gif",  ".heic", ".tif",  ".tiff", ".webp",
                                     ".heif", ".jp2",  ".jxl",  ".ppm",  ".pgm"};
const ColumnNames kTableEndings = {".csv", ".tsv"};
const ColumnNames kLabelTables = {"labels.csv", "labels.tsv", "labels.csv.txt"};
const ColumnNames kJsonEndings = {".jsonl", ".ndjson", ".json"};
constexpr size_t kMaxFolderDepth = 32;
/// What an example takes beside its text, in the units of DataOptions::most_bytes.
constexpr size_t kExampleBytes = 48;
constexpr size_t kCellBytes = 6;

bool ends_in(const Path& path, ColumnNames endings) {
  return std::ranges::count(endings, lower_case(path.extension().string())) != 0;
}

/// The same for text_pair, "Text Pair" and textPair.
std::string column_key(std::string_view name) {
  std::string key = lower_case(trim(name));
  std::erase_if(key, [](char letter) { return letter == ' ' || letter == '_' || letter == '-'; });
  return key;
}

/// The earliest of `names` decides.
std::optional<size_t> column_of(const std::vector<std::string>& header, ColumnNames names) {
  for (const std::string_view name : names) {
    const auto found = std::ranges::find(header, column_key(name), column_key);
    if (found != header.end()) return found - header.begin();
  }
  return std::nullopt;
}

std::optional<size_t> pair_column(const std::vector<std::string>& header, size_t content) {
  for (const auto& [first, second] : kPairColumns) {
    if (column_key(header[content]) == first) return column_of(header, {"text_pair", second});
  }
  return column_of(header, {"text_pair"});
}

std::vector<std::string> keys_of(const JsonField& row) {
  std::vector<std::string> keys;
  for (const Json::Member& member : row.object()) keys.push_back(member.first);
  return keys;
}

/// The last line need not end.
std::vector<std::string_view> lines_of(std::string_view text) {
  std::vector<std::string_view> lines = split(text, '\n');
  if (!lines.empty() && lines.back().empty()) lines.pop_back();
  return lines;
}

Example example_of(std::string_view content, std::string_view source, size_t line, const Model& model,
                   const Path& folder) {
  const std::string place = fmt::format("{}, line {}", source, line);
  if (!model.graph.takes_images()) return {place, std::string(content)};
  std::string name(trim(content));
  std::error_code missing;
  if (!exists(folder / name, missing)) std::ranges::replace(name, '\\', '/');
  return {fmt::format("{} ({})", (folder / name).string(), place), folder / name};
}

/// Whether a text begins with a table's header, as a spreadsheet's export named .txt does.
bool has_header(std::string_view text) {
  constexpr size_t kLongestHeader = 4096;
  const std::string_view line = trim(text).substr(0, std::min(trim(text).find('\n'), kLongestHeader));
  const std::string_view rest = trim(trim(text).substr(line.size()));
  return std::ranges::any_of(std::string_view("\t;,"), [&](char separator) {
    // A sentence may hold such words between commas, but then the next line is no row.
    if (!rest.starts_with('"') && rest.substr(0, rest.find('\n')).find(separator) == std::string_view::npos)
      return false;
    std::vector<std::string> cells;
    for (const std::string_view cell : split(line, separator)) std::erase(cells.emplace_back(cell), '"');
    const std::optional<size_t> content = column_of(cells, kTextColumns);
    return (content && pair_column(cells, *content)) ||
           ((content || column_of(cells, kFileColumns)) &&
            (column_of(cells, kLabelColumns) || (separator == '\t' && cells.size() > 1)));
  });
}

class Reader {
 public:
  Reader(const Model& model, const DataOptions& options)
      : model_(model), options_(options), left_(options.most_bytes) {}

  std::vector<Example> read_piped() {
    read_stream(read_standard_input(left_), "standard input", "");
    return std::move(examples_);
  }

  std::vector<Example> read(const Path& path) {
    std::error_code error;
    if (!exists(path, error)) fail("{} does not exist; give a file or a folder of examples", path.string());
    is_directory(path, error) ? read_folder(path) : read_one(path);
    if (examples_.empty())
      fail("{} holds no {}; give the file itself, or a folder that does", path.string(),
           takes_images() ? "pictures" : "texts");
    const bool has_labels =
        std::ranges::any_of(labels_, [](const std::string& label) { return !trim(label).empty(); });
    if (options_.labelled && !has_labels && model_.chooses()) explain_missing_labels(path);
    if (options_.labelled && has_labels && !model_.chooses())
      note("This model does not choose one label, so the labels are left out");
    if (!options_.labelled || !has_labels || !model_.chooses()) return std::move(examples_);
    const Labels classes(model_.config, labels_, !has_label_column_ && is_directory(path, error));
    for (size_t index = 0; index < examples_.size(); ++index)
      classes.assign(examples_[index], labels_[index]);
    return std::move(examples_);
  }

 private:
  bool takes_images() const { return model_.graph.takes_images(); }
  ColumnNames content_columns() const { return takes_images() ? kFileColumns : kTextColumns; }

  void explain_missing_labels(const Path& path) const {
    if (has_label_column_) {
      note("The column of labels in {} is empty; fill it to measure accuracy", path.string());
    } else if (!other_column_.empty()) {
      note("{} has no column called label, so {} is left out; rename it to measure accuracy", path.string(),
           quote(other_column_));
    } else if (!other_table_.empty()) {
      note("{} is left out; if it has the labels, name it labels.csv", other_table_.string());
    }
  }

  void spend(const Path& path, uint64_t bytes) {
    if (bytes > left_)
      fail("{} brings the examples to more than {}; give them in parts, or raise --ram if you set it",
           path.string(), format_bytes(options_.most_bytes));
    left_ -= bytes;
  }

  void add(Example example, std::string label = "") {
    examples_.push_back(std::move(example));
    constexpr std::string_view kNoBreakSpace = "\xC2\xA0";
    for (size_t at = 0; (at = label.find(kNoBreakSpace, at)) != std::string::npos;)
      label.replace(at, kNoBreakSpace.size(), " ");
    labels_.push_back(std::move(label));
  }

  std::string bytes_of(const Path& file) {
    std::error_code pipe;
    const uint64_t size = file_size(file, pipe);
    if (!pipe && size > left_) spend(file, size);
    return read_file(file, left_);
  }

  std::string text_of(std::string bytes, const Path& source) {
    std::string text = normalize_line_ends(decode_text(std::move(bytes), source.string()));
    spend(source, text.size());
    const uint64_t lines = (kExampleBytes + source.native().size() / 4) * std::ranges::count(text, '\n');
    if (lines > left_)
      fail("{} has too many lines; give them in parts, or raise --ram if you set it", source.string());
    left_ -= lines;
    return text;
  }
  std::string text_of(const Path& file) { return text_of(bytes_of(file), file); }

  /// Each cell of a table, or value of JSON, becomes a string or so.
  void spend_on_cells(const Path& file, std::string_view text) {
    spend(file, kCellBytes * std::ranges::count_if(text, [](char mark) {
                  return std::string_view(",;\t[{").find(mark) != std::string_view::npos;
                }));
  }

  void read_one(const Path& file) {
    if (ends_in(file, kTableEndings)) return read_table(text_of(file), file, file.parent_path());
    if (ends_in(file, kJsonEndings)) return read_json_lines(text_of(file), file, file.parent_path());
    // Paths that come through a pipe start from the current folder.
    if (std::error_code gone; !is_regular_file(file, gone)) return read_stream(bytes_of(file), file, "");
    if (takes_images() && !is_data_name(file)) return add({file, file});
    if (ends_in(file, kPictureEndings)) refuse_picture(file);
    read_stream(bytes_of(file), file, file.parent_path());
  }

  [[noreturn]] static void refuse_picture(const Path& source) {
    fail("{} is a picture, but this model reads text; give text, or another model", source.string());
  }

  /// Something whose name does not tell its form.
  void read_stream(std::string bytes, const Path& source, const Path& folder) {
    if (images::Image::is_one(bytes)) {
      if (!takes_images()) refuse_picture(source);
      spend(source, bytes.size());
      return add({.name = source, .content = std::move(bytes), .holds_picture = true});
    }
    const std::string text = text_of(std::move(bytes), source);
    if (begins_with_record(text, source)) return read_json_lines(text, source, folder);
    if (has_header(text)) return read_table(text, source, folder);
    size_t number = 0;
    for (const std::string_view line : lines_of(text)) {
      ++number;
      // A blank line is an empty text, but no picture.
      trim(line).empty() && (takes_images() || options_.labelled)
          ? add_empty_row(source, number)
          : add(example_of(line, source.string(), number, model_, folder));
    }
  }

  /// Whether the first line is an object of JSON Lines, with a field that is read here.
  bool begins_with_record(std::string_view text, const Path& source) {
    const std::string_view line = trim(text).substr(0, trim(text).find('\n'));
    if (!line.starts_with('{')) return false;
    spend_on_cells(source, line);
    try {
      const Json json = Json::parse(line, "it");
      return column_of(keys_of({json, "it"}), content_columns()).has_value();
    } catch (const Error&) {
      return false;
    }
  }

  /// It keeps its place among the results, so that those after it stay with their rows.
  void add_empty_row(const Path& source, size_t line) {
    if (!options_.labelled)
      add({fmt::format("{}, line {}", source.string(), line),
           "",
           {},
           "it is empty; fill it in, or remove it"});
  }

  void read_folder(const Path& folder) {
    const std::vector<std::string> names = list_folder(folder);
    const std::optional<size_t> found = column_of(names, kLabelTables);
    if (found) {
      const Path table = folder / names[*found];
      read_table(text_of(table), table, folder);
      if (!takes_images()) return;
      for (const Example& example : examples_) listed_.insert(Path(example.content).lexically_normal());
      listed_.insert(table.lexically_normal());
    }
    for (const std::string& name : names) {
      if (!found && !name.starts_with('.') && ends_in(name, kTableEndings)) other_table_ = folder / name;
    }
    const auto part_named = [&](ColumnNames wanted) {
      const std::optional<size_t> place = column_of(names, wanted);
      return place && holds_folders(folder / names[*place]) ? folder / names[*place] : Path();
    };
    const Path training = part_named({"train", "training"});
    const Path held_out = part_named({"val", "valid", "validation", "test"});
    if (found || !options_.labelled || training.empty()) {
      walk(folder, "", 0);
    } else {
      if (!held_out.empty()) walk(held_out, "", 0);
      for (Example& example : examples_) example.held_out = true;
      if (!held_out.empty() && !options_.for_training)
        note("Taking the examples in {}", printable(held_out.string()));
      if (held_out.empty() || options_.for_training) walk(training, "", 0);
    }
    if (passed_over_ != 0 && !examples_.empty())
      note(printable(fmt::format("Leaving out {}, such as {}: only {} are read",
                                 counted(passed_over_, "file"), first_passed_over_.string(),
                                 !takes_images()              ? ".txt files"
                                 : found && options_.labelled ? "the listed pictures"
                                                              : "pictures")));
  }

  static bool holds_folders(const Path& folder) {
    std::error_code unreadable;
    return is_directory(folder, unreadable) &&
           std::ranges::any_of(list_folder(folder), [&](const std::string& name) {
             return !name.starts_with('.') && is_directory(folder / name, unreadable);
           });
  }

  /// By its name, or else by its first bytes.
  static bool is_picture(const Path& path) try {
    if (ends_in(path, kPictureEndings)) return true;
    if (std::error_code gone; !is_regular_file(path, gone)) return false;
    std::string start(16, '\0');
    File::open(path).read_at(0, std::as_writable_bytes(std::span(start)));
    // A camera's raw files begin as a TIFF does.
    const bool may_be_raw = path.has_extension() && (start.starts_with("II") || start.starts_with("MM"));
    return images::Image::is_one(start) && !may_be_raw;
  } catch (const Error&) {
    return false;
  }

  void walk(const Path& folder, const std::string& label, size_t depth) {
    if (depth > kMaxFolderDepth)
      fail("{} is more than {} folders deep; a link may lead in a circle", folder.string(), kMaxFolderDepth);
    for (const std::string& name : list_folder(folder)) {
      const Path path = folder / name;
      std::error_code unreadable;
      if (name.starts_with('.') || name == "__MACOSX") continue;
      if (is_directory(path, unreadable)) {
        walk(path, depth == 0 ? name : label, depth + 1);
      } else if (listed_.contains(path.lexically_normal())) {
        continue;
      } else if ((listed_.empty() || !options_.labelled) &&
                 (takes_images() ? is_picture(path) : ends_in(path, {".txt"}))) {
        spend(folder, kExampleBytes + path.native().size() / 2);
        add(whole_file(path), label);
      } else if (passed_over_++ == 0) {
        first_passed_over_ = path;
      }
    }
  }

  Example whole_file(const Path& path) {
    if (takes_images()) return {path, path};
    std::error_code unreadable;
    if (const uint64_t size = file_size(path, unreadable); !unreadable) spend(path, size);
    try {
      return {path, normalize_line_ends(read_text_file(path, options_.most_bytes))};
    } catch (const Interrupted&) {
      throw;
    } catch (const Error& error) {
      return {path, "", {}, error.what()};
    }
  }

  void read_table(std::string_view text, const Path& file, const Path& folder) {
    spend_on_cells(file, text);
    std::vector<TableRow> rows = parse_table(text, ends_in(file, {".tsv"}) ? '\t' : ',', file.string());
    if (rows.empty()) fail("{} is empty; fill it in, or remove it", file.string());
    // Spreadsheets end a table with rows of separators.
    while (rows.back().cells.size() > 1 && rows.back().empty()) rows.pop_back();
    const std::vector<std::string>& header = rows[0].cells;
    const std::optional<size_t> content = column_of(header, content_columns());
    const std::optional<size_t> label = column_of(header, kLabelColumns);
    if (!content)
      fail(
          "{}: the first row must name the columns, but begins with {}, and none is called {}; rename one, "
          "or remove any title above them",
          file.string(), quote(header[0]), fmt::join(content_columns(), ", "));
    const std::optional<size_t> pair = pair_column(header, *content);
    if (rows.size() == 1) fail("{} has no rows below its header; fill it in, or remove it", file.string());
    if (const auto row = std::ranges::find_if(rows, &TableRow::may_hold_rows); row != rows.end())
      note(
          "{}, line {}: a quoted cell runs on over what look like rows; if its quotation mark is "
          "text, double it and quote the cell",
          file.string(), row->line);
    has_label_column_ = label.has_value();
    if (!label) note_other_column(header, *content, pair);
    for (const TableRow& row : std::span(rows).subspan(1)) {
      if (row.empty()) {
        add_empty_row(file, row.line);
        continue;
      }
      const auto cell = [&](std::optional<size_t> column) {
        return column && *column < row.cells.size() ? row.cells[*column] : "";
      };
      Example example = example_of(cell(content), file.string(), row.line, model_, folder);
      if (!cell(pair).empty()) example.text_pair = cell(pair);
      if (trim(cell(content)).empty())
        example.problem = fmt::format("its {} is empty", quote(header[*content]));
      for (size_t column = header.size(); column < row.cells.size(); ++column) {
        if (!trim(row.cells[column]).empty())
          example.problem =
              "it has more cells than the first row; put text that holds a separator in quotation marks";
      }
      add(std::move(example), cell(label));
    }
  }

  void note_other_column(const std::vector<std::string>& names, size_t content, std::optional<size_t> pair) {
    for (size_t column = 0; column < names.size(); ++column) {
      if (column != content && column != pair) other_column_ = names[column];
    }
  }

  void read_json_lines(std::string_view text, const Path& file, const Path& folder) {
    spend_on_cells(file, text);
    if (trim(text).starts_with('[') || trim(text).starts_with("{\n"))
      fail("{} is one JSON list or object; save it as JSON Lines, with an object on each line",
           file.string());
    size_t number = 0;
    for (const std::string_view line : lines_of(text.substr(0, text.find_last_not_of(" \t\n") + 1))) {
      ++number;
      if (trim(line).empty()) {
        add_empty_row(file, number);
        continue;
      }
      try {
        const Json json = Json::parse(line, "it");
        const JsonField row(json, "it");
        const std::vector<std::string> keys = keys_of(row);
        const std::optional<size_t> content = column_of(keys, content_columns());
        if (!content) fail("it has no field called {}", fmt::join(content_columns(), ", "));
        if (trim(row[keys[*content]].string()).empty()) fail("its {} is empty", quote(keys[*content]));
        const std::optional<size_t> column = column_of(keys, kLabelColumns);
        const std::optional<size_t> pair = pair_column(keys, *content);
        if (!column) note_other_column(keys, *content, pair);
        Example example = example_of(row[keys[*content]].string(), file.string(), number, model_, folder);
        if (pair && row[keys[*pair]].present()) example.text_pair = row[keys[*pair]].string();
        const JsonField label = row[column ? keys[*column] : "label"];
        add(std::move(example), !label.present()          ? ""
                                : label.is<std::string>() ? label.string()
                                                          : label.json().dump());
      } catch (const Error& error) {
        add({fmt::format("{}, line {}", file.string(), number), "", {}, error.what()});
      }
    }
  }

  const Model& model_;
  const DataOptions& options_;
  uint64_t left_;
  std::vector<Example> examples_;
  std::vector<std::string> labels_;
  bool has_label_column_ = false;
  // What may have been meant as the labels.
  std::string other_column_;
  Path other_table_;
  std::set<Path> listed_;  ///< The pictures that a folder's table names, and the table.
  size_t passed_over_ = 0;
  Path first_passed_over_;
};

}  // namespace

std::vector<Example> read_examples(const Path& path, const Model& model, const DataOptions& options) {
  return Reader(model, options).read(path);
}

std::vector<Example> read_piped_examples(const Model& model, const DataOptions& options) {
  return Reader(model, options).read_piped();
}

size_t bytes_left_after(std::span<const Example> examples, size_t most_bytes) {
  for (const Example& example : examples) {
    const size_t pair = example.text_pair ? example.text_pair->size() : 0;
    most_bytes -=
        std::min(most_bytes, kExampleBytes + (example.name.size() + example.content.size() + pair) / 4);
  }
  return most_bytes;
}

bool is_data_name(const Path& path) {
  return ends_in(path, kTableEndings) || ends_in(path, kJsonEndings) || ends_in(path, {".txt"});
}

}  // namespace zubda::encoders
