#include "store/gguf/parts.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/words.h"
#include "store/weight_files.h"

namespace zubda::gguf {
namespace {

constexpr int64_t kMostParts = 99'999;

std::string part_suffix(size_t index, size_t count) {
  return fmt::format("-{:05}-of-{:05}.gguf", index + 1, count);
}

size_t count_parts(const Header& header) {
  const Field count = header["split.count"];  // 0 in a file that was merged again.
  return count.present() ? std::max<size_t>(count.integer(0, kMostParts), 1) : 1;
}

Header read_header_of(const File& file) {
  refuse_foreign_format(file, /*takes_gguf=*/true);
  return {[&](uint64_t offset, std::span<std::byte> out) { file.read_at(offset, out); }, file.size(),
          printable(file.path().string())};
}

void check_tensors_of(std::span<const std::shared_ptr<const Part>> parts) {
  std::unordered_map<std::string_view, const Header*> holders;
  for (const auto& part : parts) {
    for (const TensorInfo& tensor : part->header.tensors) {
      const auto [earlier, is_new] = holders.emplace(tensor.name, &part->header);
      if (is_new) continue;
      fail("tensor {} is in both {} and {}; take all parts from one model", quote(tensor.name),
           earlier->second->source(), part->header.source());
    }
  }
  for (const auto& part : parts) {
    const Field total = part->header["split.tensors.count"];
    if (total.present() && std::cmp_not_equal(total.integer(0, INT32_MAX), holders.size()))
      total.refuse(fmt::format("is {}, but the parts hold {} tensors; take all parts from one model",
                               total.number(), holders.size()));
  }
}

}  // namespace

std::pair<std::string, size_t> parse_file_name(std::string_view file) {
  const std::string lower = lower_case(file);
  if (const size_t length = part_suffix(0, 1).size(); file.size() > length) {
    const std::string_view suffix = std::string_view(lower).substr(file.size() - length);
    const size_t number = parse_as<size_t>(suffix.substr(1, 5)).value_or(0);
    const size_t parts = parse_as<size_t>(suffix.substr(10, 5)).value_or(0);
    if (number >= 1 && number <= parts && suffix == part_suffix(number - 1, parts))
      return {std::string(file.substr(0, file.size() - length)), parts};
  }
  return {std::string(file.substr(0, lower.rfind(".gguf"))), 1};
}

Part::Part(const Path& path) : file(File::open(path)), header(read_header_of(file)) {}

std::optional<Path> find_model(const Path& folder_or_file) {
  const Path& path = folder_or_file;
  std::error_code error;
  if (!is_directory(path, error)) {
    const bool is_named = path.extension() == ".gguf" && exists(path, error);
    return is_named || is_gguf_file(path) ? std::optional(path) : std::nullopt;
  }
  if (std::filesystem::directory_iterator(path, error); error) return std::nullopt;

  std::vector<std::string> names = list_folder(path);
  std::erase_if(names, [](const std::string& name) { return name.starts_with('.'); });
  if (std::ranges::any_of(names, [](const std::string& name) {
        return name.ends_with(".safetensors") || name.ends_with(kIndexSuffix);
      }))
    return std::nullopt;
  // Ollama names its files by their hashes.
  std::erase_if(names, [&](const std::string& name) {
    return !lower_case(name).ends_with(".gguf") &&
           !(name.starts_with("sha256-") && is_gguf_file(path / name));
  });
  if (names.empty()) return std::nullopt;
  const auto is_projector = [](const std::string& name) {
    return lower_case(name).find("mmproj") != std::string::npos;
  };
  if (!std::ranges::all_of(names, is_projector)) std::erase_if(names, is_projector);
  for (const std::string& name : names) {
    if (parse_file_name(name) == parse_file_name(names[0])) continue;
    fail("{} holds more than one GGUF model, such as {} and {}; give the path of the one to use",
         printable(path.string()), quote(names[0]), quote(name));
  }
  return path / names[0];
}

std::vector<std::shared_ptr<const Part>> open_parts(const Path& any_part) {
  const auto given = std::make_shared<const Part>(any_part);
  const size_t count = count_parts(given->header);
  if (count == 1) return {given};

  const auto index_of = [](const Part& part) -> size_t {
    return part.header["split.no"].integer(0, static_cast<int64_t>(count_parts(part.header)) - 1);
  };
  std::string stem = any_part.string();
  const std::string suffix = part_suffix(index_of(*given), count);
  if (!stem.ends_with(suffix)) {
    fail("{} is part {} of {}, but the others cannot be found from its name; make that end in {}",
         given->header.source(), index_of(*given) + 1, count, suffix);
  }
  stem.resize(stem.size() - suffix.size());
  std::vector<std::shared_ptr<const Part>> parts;
  for (size_t index = 0; index < count; ++index) {
    throw_if_interrupted();
    const Path path = stem + part_suffix(index, count);
    if (std::error_code ignored; !exists(path, ignored))
      fail("{} is missing, and is part {} of the model's {}; copy or download it", printable(path.string()),
           index + 1, count);
    const Part& part = *parts.emplace_back(path == any_part ? given : std::make_shared<const Part>(path));
    if (count_parts(part.header) != count || index_of(part) != index)
      fail("{} is not the part that its name says; download it again", part.header.source());
  }
  check_tensors_of(parts);
  return parts;
}

}  // namespace zubda::gguf
