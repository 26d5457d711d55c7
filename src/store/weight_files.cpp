#include "store/weight_files.h"

#include <algorithm>
#include <array>
#include <optional>
#include <set>

#include "base/error.h"
#include "base/json_field.h"
#include "base/words.h"

namespace zubda {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kSuffix = ".safetensors";

bool is_adapter(std::string_view name) { return name.starts_with("adapter_model"); }

/// Hidden files are left out: macOS puts a "._" twin beside every file that it copies.
std::vector<std::string> ending_with(std::span<const std::string> names, std::string_view suffix) {
  std::vector<std::string> found;
  for (const std::string& name : names) {
    if (name.ends_with(suffix) && !name.starts_with('.') && !is_adapter(name)) found.push_back(name);
  }
  std::ranges::sort(found);
  return found;
}

/// The parts of "<stem>-00002-of-00005.safetensors".
struct SeriesName {
  std::string_view stem;
  uint32_t number;
  uint32_t count;
  size_t digits;
};

std::optional<SeriesName> parse_series_name(std::string_view name) {
  name.remove_suffix(kSuffix.size());
  const size_t of = name.rfind("-of-");
  if (of == std::string_view::npos) return std::nullopt;
  const size_t dash = name.substr(0, of).rfind('-');
  if (dash == std::string_view::npos) return std::nullopt;
  const auto number = parse_as<uint32_t>(name.substr(dash + 1, of - dash - 1));
  const auto count = parse_as<uint32_t>(name.substr(of + 4));
  if (!number || !count) return std::nullopt;
  return SeriesName{name.substr(0, dash), *number, *count, of - dash - 1};
}

[[noreturn]] void fail_ambiguous(std::string_view place, std::string_view one, std::string_view other) {
  fail("{} holds more than one set of weights, such as {} and {}; give the path of the one to use", place,
       quote(one), quote(other));
}

/// Whether the files are a numbered series. Without an index, only their names can show that one is missing.
bool check_series(std::span<const std::string> files, std::string_view place) {
  for (const std::string& file : files) {
    const auto series = parse_series_name(file);
    if (!series) continue;
    std::set<uint32_t> numbers;
    for (const std::string& other : files) {
      const auto part = parse_series_name(other);
      if (!part || part->stem != series->stem || part->count != series->count)
        fail_ambiguous(place, file, other);
      numbers.insert(part->number);
    }
    const uint32_t first = numbers.contains(0) ? 0 : 1;
    for (uint32_t i = 0; i < series->count; ++i) {
      if (numbers.contains(first + i)) continue;
      fail("{} is missing the shard {}; copy or download it", place,
           quote(fmt::format("{0}-{1:0{3}}-of-{2:0{3}}{4}", series->stem, first + i, series->count,
                             series->digits, kSuffix)));
    }
    return true;
  }
  return false;
}

/// A header's length can begin like any short magic number, but its upper half is zero and JSON follows.
bool starts_like_safetensors(std::string_view start) {
  return start.size() > 8 && start.substr(4, 4) == "\0\0\0\0"sv &&
         "{ \t\r\n"sv.find(start[8]) != std::string_view::npos;
}

/// The PROTO opcode, a protocol from 2 to 5, and another opcode.
bool starts_like_pickle(std::string_view start) {
  return start.size() > 2 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5 && start[2] != '\0';
}

}  // namespace

WeightFiles choose_weight_files(std::span<const std::string> names, std::string_view place) {
  const std::string single = "model.safetensors";
  const std::string usual_index = single + ".index.json";
  if (std::ranges::count(names, single) != 0) return {{}, {single}};
  if (std::ranges::count(names, usual_index) != 0) return {usual_index, {}};

  const std::vector<std::string> indexes = ending_with(names, kIndexSuffix);
  if (indexes.size() > 1) fail_ambiguous(place, indexes[0], indexes[1]);
  if (indexes.size() == 1) return {indexes[0], {}};
  std::vector<std::string> files = ending_with(names, kSuffix);
  const bool numbered = check_series(files, place);
  return {{}, std::move(files), numbered};
}

void fail_without_weights(std::span<const std::string> names, std::string_view place) {
  if (names.empty()) fail("{} is empty; give a model folder with safetensors or GGUF weights", place);
  if (std::ranges::any_of(names, is_adapter)) {
    fail("{} holds only an adapter, not a whole model; give its base model, and this as --lora", place);
  }
  const auto foreign = std::ranges::find_if(names, is_foreign_weight_name);
  if (foreign == names.end())
    fail("{} has no .safetensors, .gguf or PyTorch file at its top level; give a model that has", place);
  if (foreign->ends_with(".gguf")) {
    fail("{} has only GGUF weights ({}); give the safetensors model that they were made from", place,
         quote(*foreign));
  }
  fail(
      "{} has only pickled weights ({}), of which a hub model must have pytorch_model.bin; download the file "
      "and give its path",
      place, quote(*foreign));
}

bool is_foreign_weight_name(std::string_view name) {
  constexpr std::array kSuffixes = {".gguf", ".bin", ".pt", ".pth", ".ckpt", ".pkl"};
  return name != "training_args.bin" &&
         std::ranges::any_of(kSuffixes, [&](const char* suffix) { return name.ends_with(suffix); });
}

void refuse_foreign_format(const File& file, bool takes_gguf) {
  std::string start(std::min<uint64_t>(file.size(), 64), '\0');
  file.read_at(0, std::as_writable_bytes(std::span(start)));
  if (starts_like_safetensors(start)) return;

  const std::string name = printable(file.path().string());
  if (start.starts_with("GGUF") && !takes_gguf) {
    fail("{} is a GGUF file under another name; give its own path as the model", name);
  }
  if (file.path().filename().string().starts_with("sha256-") && !start.starts_with("GGUF"))
    fail("{} is a blob that holds no weights; give the one that Ollama's manifest lists as the model", name);
  if (start.starts_with("PK\x03\x04") || starts_like_pickle(start)) {
    fail("{} is a {}, where safetensors is needed; convert it to safetensors", name,
         start[0] == 'P' ? "zip archive such as a PyTorch pickle" : "Python pickle");
  }
  if (start.starts_with("version https://git-lfs")) {
    fail("{} is a Git LFS pointer, not the file itself; run `git lfs pull` in its folder", name);
  }
  if (start.starts_with("<!DOCTYPE") || start.starts_with("<!doctype") || start.starts_with("<html")) {
    fail("{} is a web page, not weights; download the file itself", name);
  }
}

bool stays_inside_folder(std::string_view name) {
  if (printable(name) != name || name.find('\\') != std::string_view::npos) return false;
  return std::ranges::none_of(
      split(name, '/'), [](std::string_view part) { return part.empty() || part == "." || part == ".."; });
}

std::vector<std::string> list_folder(const Path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename().string());
  }
  if (error) fail("cannot list {}: {}", printable(folder.string()), error.message());
  std::ranges::sort(names);
  return names;
}

Path model_folder(const Path& folder_or_file) {
  if (std::filesystem::is_directory(folder_or_file)) return folder_or_file;
  return folder_or_file.has_parent_path() ? folder_or_file.parent_path() : ".";
}

ShardIndex ShardIndex::load(const Path& path) {
  refuse_foreign_format(File::open(path));  // Large indexes are kept in Git LFS too.
  return read(Json::load(path), printable(path.string()));
}

ShardIndex ShardIndex::read(const Json& json, const std::string& source) {
  const JsonField map = JsonField(json, source)["weight_map"];
  if (map.object().empty()) map.refuse("lists no tensors");

  ShardIndex index;
  std::set<std::string> shards;
  for (const auto& [tensor, value] : map.object()) {
    const auto* name = value.get_if<std::string>();
    if (name == nullptr) map.refuse(fmt::format("must give a file name for {}", quote(tensor)));
    std::string shard = name->starts_with("./") ? name->substr(2) : *name;
    if (shards.insert(shard).second && !stays_inside_folder(shard)) {
      map.refuse(
          fmt::format("names the shard {}, which is not a path inside the model's folder", quote(*name)));
    }
    index.shard_of[tensor] = std::move(shard);
  }
  index.shards.assign(shards.begin(), shards.end());
  return index;
}

bool ShardIndex::puts_elsewhere(const std::string& tensor, const std::string& shard) const {
  const auto listed = shard_of.find(tensor);
  return listed != shard_of.end() && listed->second != shard;
}

}  // namespace zubda
