#include "engine/net/data.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/progress.h"
#include "base/table_file.h"
#include "base/text_file.h"
#include "base/units.h"
#include "base/words.h"
#include "engine/net/labels.h"
#include "store/weight_files.h"

namespace zubda::net {
namespace {

using Names = std::initializer_list<std::string_view>;
const Names kTextColumns = {"text", "sentence", "content", "review", "input"};
const Names kFileColumns = {"file", "filename", "file_name", "image", "path"};
const Names kLabelColumns = {"label", "class", "category", "target", "labels"};
/// Those that cannot be read are taken up too, so that they are named and not passed over.
const Names kPictureEndings = {".jpg", ".jpeg", ".jpe",  ".jfif", ".png",  ".avif",
                               ".bmp", ".gif",  ".heic", ".tif",  ".tiff", ".webp"};
const Names kTableEndings = {".csv", ".tsv"};
const Names kLabelTables = {"labels.csv", "labels.tsv", "labels.csv.txt"};
const Names kJsonEndings = {".jsonl", ".ndjson", ".json"};
constexpr size_t kMaxFolderDepth = 32;
/// What an example takes beside its text, in the units of DataOptions::most_bytes.
constexpr size_t kExampleBytes = 48;
constexpr size_t kCellBytes = 6;

bool ends_in(const Path& path, Names endings) {
  return std::ranges::count(endings, lower_case(path.extension().string())) != 0;
}

/// The earliest of `names` decides.
std::optional<size_t> column_of(const std::vector<std::string>& header, Names names) {
  for (const std::string_view name : names) {
    const auto found =
        std::ranges::find_if(header, [&](const std::string& cell) { return lower_case(trim(cell)) == name; });
    if (found != header.end()) return found - header.begin();
  }
  return std::nullopt;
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
  return std::ranges::any_of(std::string_view("\t;,"), [&](char separator) {
    std::vector<std::string> cells;
    for (const std::string_view cell : split(line, separator)) std::erase(cells.emplace_back(cell), '"');
    const bool has_content = column_of(cells, kTextColumns) || column_of(cells, kFileColumns);
    return has_content && (column_of(cells, kLabelColumns) || (separator == '\t' && cells.size() > 1));
  });
}

class Reader {
 public:
  Reader(const Model& model, const DataOptions& options)
      : model_(model), options_(options), left_(options.most_bytes) {}

  std::vector<Example> read_unlabelled(std::string_view text, const Path& source, const Path& folder) {
    if (kExampleBytes * std::ranges::count(text, '\n') > left_)
      fail("{} has too many lines; give them in parts, or raise --ram if you set it", source.string());
    read_lines(text, source, folder);
    return std::move(examples_);
  }

  std::vector<Example> read(const Path& path) {
    std::error_code error;
    if (!exists(path, error)) fail("{} does not exist; give a file or a folder of examples", path.string());
    is_directory(path, error) ? read_folder(path) : read_one(path);
    if (examples_.empty())
      fail("{} holds no {}; give the file itself, or a folder that does", path.string(),
           takes_images() ? "JPEG or PNG pictures" : "texts");
    const bool has_labels =
        std::ranges::any_of(labels_, [](const std::string& label) { return !trim(label).empty(); });
    if (options_.labelled && !has_labels && model_.chooses()) explain_missing_labels(path);
    if (options_.labelled && has_labels && !model_.chooses())
      note("This model does not choose one label, so the labels are left out");
    if (!options_.labelled || !has_labels || !model_.chooses()) return std::move(examples_);
    const Labels classes(model_.config.labels, labels_);
    for (size_t index = 0; index < examples_.size(); ++index)
      classes.assign(examples_[index], labels_[index]);
    return std::move(examples_);
  }

 private:
  bool takes_images() const { return model_.graph.takes_images(); }
  Names content_columns() const { return takes_images() ? kFileColumns : kTextColumns; }

  void explain_missing_labels(const Path& path) const {
    if (has_label_column_) {
      note(fmt::format("The column of labels in {} is empty; fill it to measure accuracy", path.string()));
    } else if (!other_column_.empty()) {
      note(fmt::format("{} has no column called label, so {} is left out; rename it to measure accuracy",
                       path.string(), quote(other_column_)));
    } else if (!other_table_.empty()) {
      note(fmt::format("{} is left out; if it has the labels, name it labels.csv", other_table_.string()));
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

  std::string text_of(const Path& file) {
    std::error_code pipe;
    const uint64_t size = file_size(file, pipe);
    if (!pipe && size > left_) spend(file, size);
    std::string text = normalize_line_ends(read_text_file(file, left_));
    spend(file, text.size() + (kExampleBytes + file.native().size() / 4) * std::ranges::count(text, '\n'));
    return text;
  }

  /// Each cell of a table, or value of JSON, becomes a string or so.
  void spend_on_cells(const Path& file, std::string_view text) {
    spend(file, kCellBytes * std::ranges::count_if(
                                 text, [](char mark) { return mark == ',' || mark == ';' || mark == '\t'; }));
  }

  void read_one(const Path& file) {
    if (ends_in(file, kTableEndings)) return read_table(text_of(file), file, file.parent_path());
    if (ends_in(file, kJsonEndings)) return read_json_lines(file);
    if (takes_images() && !is_data_name(file)) return add({file, file});
    if (ends_in(file, kPictureEndings))
      fail("{} is a picture, but this model reads text; give text, or another model", file.string());
    read_lines(text_of(file), file, file.parent_path());
  }

  void read_lines(std::string_view text, const Path& source, const Path& folder) {
    if (has_header(text)) return read_table(text, source, folder);
    size_t number = 0;
    for (const std::string_view line : split(text, '\n')) {
      ++number;
      if (!trim(line).empty()) add(example_of(line, source.string(), number, model_, folder));
    }
  }

  void read_folder(const Path& folder) {
    const std::vector<std::string> names = list_folder(folder);
    if (const std::optional<size_t> found = column_of(names, kLabelTables)) {
      const Path table = folder / names[*found];
      return read_table(text_of(table), table, folder);
    }
    for (const std::string& name : names) {
      if (!name.starts_with('.') && ends_in(name, kTableEndings)) other_table_ = folder / name;
    }
    walk(folder, "", 0);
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
      } else if (takes_images() ? ends_in(path, kPictureEndings) : ends_in(path, {".txt"})) {
        spend(folder, kExampleBytes + path.native().size() / 2);
        add(whole_file(path), label);
      }
    }
  }

  Example whole_file(const Path& path) {
    if (takes_images()) return {path, path};
    std::error_code unreadable;
    if (const uint64_t size = file_size(path, unreadable); !unreadable) spend(path, size);
    try {
      return {path, normalize_line_ends(read_text_file(path))};
    } catch (const Error& error) {
      return {path, "", {}, error.what()};
    }
  }

  void read_table(std::string_view text, const Path& file, const Path& folder) {
    spend_on_cells(file, text);
    const std::vector<TableRow> rows = parse_table(text, ends_in(file, {".tsv"}) ? '\t' : ',', file.string());
    if (rows.empty()) fail("{} is empty; fill it in, or remove it", file.string());
    const std::vector<std::string>& header = rows[0].cells;
    const std::optional<size_t> content = column_of(header, content_columns());
    const std::optional<size_t> label = column_of(header, kLabelColumns);
    if (!content)
      fail(
          "{}: the first row must name the columns, but begins with {}, and none is called {}; rename one, "
          "or remove any title above them",
          file.string(), quote(header[0]), fmt::join(content_columns(), ", "));
    if (rows.size() == 1) fail("{} has no rows below its header; fill it in, or remove it", file.string());
    if (const auto row = std::ranges::find_if(rows, &TableRow::may_hold_rows); row != rows.end())
      note(
          fmt::format("{}, line {}: a quoted cell runs on over what look like rows; if its quotation mark is "
                      "text, double it and quote the cell",
                      file.string(), row->line));
    has_label_column_ = label.has_value();
    if (!label && header.size() > 1)
      other_column_ = *content + 1 == header.size() ? header[0] : header.back();
    for (const TableRow& row : std::span(rows).subspan(1)) {
      const auto cell = [&](std::optional<size_t> column) {
        return column && *column < row.cells.size() ? row.cells[*column] : "";
      };
      Example example = example_of(cell(content), file.string(), row.line, model_, folder);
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

  void read_json_lines(const Path& file) {
    const std::string text = text_of(file);
    spend_on_cells(file, text);
    if (trim(text).starts_with('[') || trim(text).starts_with("{\n"))
      fail("{} is one JSON list or object; save it as JSON Lines, with an object on each line",
           file.string());
    size_t number = 0;
    for (const std::string_view line : split(text, '\n')) {
      ++number;
      if (trim(line).empty()) continue;
      try {
        const Json json = Json::parse(line, "it");
        const JsonField row(json, "it");
        std::vector<std::string> keys;
        for (const Json::Member& member : row.object()) keys.push_back(member.first);
        const std::optional<size_t> content = column_of(keys, content_columns());
        if (!content) fail("it has no field called {}", fmt::join(content_columns(), ", "));
        if (trim(row[keys[*content]].string()).empty()) fail("its {} is empty", quote(keys[*content]));
        const std::optional<size_t> column = column_of(keys, kLabelColumns);
        if (!column && keys.size() > 1) other_column_ = *content + 1 == keys.size() ? keys[0] : keys.back();
        const JsonField label = row[column ? keys[*column] : "label"];
        add(example_of(row[keys[*content]].string(), file.string(), number, model_, file.parent_path()),
            !label.present()          ? ""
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
};

}  // namespace

std::vector<Example> read_examples(const Path& path, const Model& model, const DataOptions& options) {
  return Reader(model, options).read(path);
}

std::vector<Example> examples_of_lines(std::string_view text, std::string_view source, const Model& model,
                                       const Path& folder, const DataOptions& options) {
  return Reader(model, options).read_unlabelled(text, source, folder);
}

bool is_data_name(const Path& path) {
  return ends_in(path, kTableEndings) || ends_in(path, kJsonEndings) || ends_in(path, {".txt"});
}

}  // namespace zubda::net
