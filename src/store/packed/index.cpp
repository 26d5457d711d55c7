#include "store/packed/index.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "base/json_field.h"
#include "base/names.h"
#include "base/words.h"
#include "store/weight_files.h"

namespace zubda {
namespace {

const Names<PackedForm> kFormNames = {{PackedForm::kPanels, "panels"},
                                      {PackedForm::kArchive, "archive"},
                                      {PackedForm::kQuantized, "quantized"}};
const Names<FileRole> kRoleNames = {
    {FileRole::kTensors, "tensors"}, {FileRole::kEmbedded, "embedded"}, {FileRole::kCopied, "copied"}};
/// The role of a GGUF file has its own name, which releases that cannot read one refuse.
constexpr const char* kGgufRole = "gguf";
constexpr uint64_t kMaxIndexBytes = 1 << 30;
constexpr int kPackedVersion = 2;

/// Version 2 adds joined codes to the layouts, and the trellis formats to quantized files. Any other file is
/// written in version 1.
size_t layout_bytes_in(int version) {
  return version == 1 ? offsetof(TensorLayout, joined) : sizeof(TensorLayout);
}

int version_for(PackedForm form, std::span<const TensorLayout> layouts) {
  return form == PackedForm::kQuantized ||
                 std::ranges::any_of(layouts, [](const TensorLayout& layout) { return bool(layout.joined); })
             ? 2
             : 1;
}

template <typename Row>
std::string bytes_of(const std::vector<Row>& rows, size_t width = sizeof(Row)) {
  std::string bytes;
  for (const Row& row : rows) bytes.append(reinterpret_cast<const char*>(&row), width);
  return bytes;
}

template <typename Row>
std::vector<Row> rows_of(std::string_view bytes, size_t width = sizeof(Row)) {
  std::vector<Row> rows(bytes.size() / width);
  for (size_t row = 0; row < rows.size(); ++row)
    std::copy_n(&bytes[row * width], width, reinterpret_cast<char*>(&rows[row]));
  return rows;
}

std::string header_for(int version, PackedForm form, const std::array<uint64_t, 4>& lengths,
                       std::string_view tail) {
  const auto [data, places, layouts, files] = lengths;
  Json::Object header = {
      {"__metadata__", Json::Object{{"format", "zubda"},
                                    {"zubda.version", std::to_string(version)},
                                    {"zubda.form", kFormNames.of(form)},
                                    {"zubda.checksum",
                                     fmt::format("{:016x}", checksum_of(std::as_bytes(std::span(tail))))}}}};
  uint64_t offset = 0;
  const auto add = [&](const char* name, DType type, std::vector<uint64_t> shape, uint64_t bytes) {
    header.push_back(header_entry({name, type, std::move(shape), offset, bytes}));
    offset += bytes;
  };
  add("zubda.data", DType::kU8, {data}, data);
  add("zubda.chunks", DType::kU64, {places / sizeof(ChunkPlace), 3}, places);
  add("zubda.layouts", DType::kU64, {layouts / layout_bytes_in(version), layout_bytes_in(version) / 8},
      layouts);
  add("zubda.files", DType::kU8, {files}, files);
  return encode_header(std::move(header), kPackedHeaderBytes);
}

Json file_to_json(const FileRecord& file) {
  Json::Object entry = {{"name", file.name},
                        {"role", file.is_gguf ? kGgufRole : kRoleNames.of(file.role)},
                        {"bytes", file.bytes},
                        {"sha256", file.sha256}};
  if (file.role == FileRole::kTensors)
    entry.insert(entry.end(), {{"header_bytes", file.header_bytes}, {"in_model", file.in_model}});
  return entry;
}

FileRecord file_from_json(const JsonField& entry) {
  FileRecord file;
  file.name = entry["name"].string();
  if (!stays_inside_folder(file.name))
    entry["name"].refuse(fmt::format("is {}, not a path inside a folder", quote(file.name)));
  file.is_gguf = entry["role"].string() == kGgufRole;
  const std::optional<FileRole> role =
      file.is_gguf ? FileRole::kTensors : kRoleNames.find(entry["role"].string());
  if (!role) entry["role"].refuse("is unknown");
  file.role = *role;
  file.bytes = entry["bytes"].integer(0, INT64_MAX);
  file.sha256 = entry["sha256"].string();
  if (file.role == FileRole::kTensors) {
    const uint64_t most = file.is_gguf ? file.bytes : kSafetensorsLengthBytes + kMaxSafetensorsHeaderBytes;
    file.header_bytes = entry["header_bytes"].integer(kSafetensorsLengthBytes, static_cast<int64_t>(most));
    file.in_model = entry["in_model"].boolean();
  }
  return file;
}

std::string metadata(const SafetensorsFile& file, const std::string& key) {
  const auto found = file.metadata().find(key);
  return found == file.metadata().end() ? "" : found->second;
}

}  // namespace

// Either mark is enough, so that damage to one is reported as damage.
bool PackedIndex::is_packed(const std::map<std::string, std::string>& entries) {
  return (entries.contains("format") && entries.at("format") == "zubda") || entries.contains("zubda.version");
}

PackedIndex PackedIndex::read(const SafetensorsFile& file) {
  const std::string name = file.file().path().string();
  const auto refuse = [&] {
    fail("{} is damaged: its header or index does not match its checksum; copy or pack it again", name);
  };
  const int version = parse_as<int>(metadata(file, "zubda.version")).value_or(0);
  if (version < 1) refuse();
  if (version > kPackedVersion)
    fail("{} is in format version {}, but this Zubda reads up to version {}; upgrade Zubda", name, version,
         kPackedVersion);
  const std::span<const TensorInfo> parts = file.tensors();
  if (parts.size() != 4 || file.data_offset() != kPackedHeaderBytes) refuse();
  const std::array lengths = {parts[0].bytes, parts[1].bytes, parts[2].bytes, parts[3].bytes};
  const uint64_t tail_bytes = lengths[1] + lengths[2] + lengths[3];
  if (tail_bytes > kMaxIndexBytes)
    fail("{} has an index of {} bytes, beyond the limit of {}", name, tail_bytes, kMaxIndexBytes);

  PackedIndex index;
  const std::optional<PackedForm> form = kFormNames.find(metadata(file, "zubda.form"));
  if (!form) refuse();
  index.form = *form;
  index.data_end = kPackedHeaderBytes + lengths[0];
  std::string header(kPackedHeaderBytes, '\0');
  std::string tail(tail_bytes, '\0');
  file.file().read_at(0, std::as_writable_bytes(std::span(header)));
  file.file().read_at(index.data_end, std::as_writable_bytes(std::span(tail)));
  // The header has one spelling, so writing it again checks every byte of it, and of the tail.
  if (header != header_for(version, index.form, lengths, tail)) refuse();

  const std::string_view view = tail;
  index.places = rows_of<ChunkPlace>(view.substr(0, lengths[1]));
  index.layouts = rows_of<TensorLayout>(view.substr(lengths[1], lengths[2]), layout_bytes_in(version));
  const Json files = Json::parse(view.substr(lengths[1] + lengths[2]), name + " (its list of files)");
  std::set<std::string> names;
  for (const JsonField& entry : JsonField(files, name).items()) {
    index.files.push_back(file_from_json(entry));
    if (!names.insert(index.files.back().name).second) entry["name"].refuse("is listed twice");
  }
  return index;
}

std::string PackedIndex::tail() const {
  Json::Array entries;
  for (const FileRecord& file : files) entries.push_back(file_to_json(file));
  return bytes_of(places) + bytes_of(layouts, layout_bytes_in(version_for(form, layouts))) +
         Json(std::move(entries)).dump();
}

void PackedIndex::finish(const File& file) const {
  const std::string bytes = tail();
  const uint64_t place_bytes = places.size() * sizeof(ChunkPlace);
  const int version = version_for(form, layouts);
  const uint64_t layout_bytes = layouts.size() * layout_bytes_in(version);
  const std::string header = header_for(
      version, form,
      {data_end - kPackedHeaderBytes, place_bytes, layout_bytes, bytes.size() - place_bytes - layout_bytes},
      bytes);
  file.write_at(data_end, std::as_bytes(std::span(bytes)));
  file.write_at(0, std::as_bytes(std::span(header)));
  file.sync();
}

}  // namespace zubda
