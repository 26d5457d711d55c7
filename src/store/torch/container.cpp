#include "store/torch/container.h"

#include <zip.h>

#include <algorithm>

#include "base/bits.h"
#include "base/error.h"
#include "base/interrupt.h"
#include "base/units.h"
#include "store/torch/state_dict.h"

namespace zubda::torch {
namespace {

/// Weights deflate by a tenth or so.
constexpr uint64_t kMaxGrowth = 8;
constexpr uint64_t kSmallCopyBytes = 64'000'000;
constexpr std::string_view kZipMark = "PK\3\4";
/// The number that the old form begins with, as its pickle has it.
constexpr std::string_view kSequenceMark = "\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19";

std::string text_at(const Stretch& place) {
  std::string text(std::min<uint64_t>(place.bytes, 32), '\0');
  place.file->read_at(place.offset, std::as_writable_bytes(std::span(text)));
  return text;
}

}  // namespace

Stretch Copies::reserve(uint64_t bytes) {
  const uint64_t limit = std::max(kSmallCopyBytes, kMaxGrowth * source_.size());
  if (bytes > limit || used_ + bytes > limit)
    fail("its data would inflate to more than {}, which is the limit for a file of its size",
         format_bytes(limit));
  if (!file_) {
    const Path folder = std::filesystem::temp_directory_path();
    file_ = File::create_unnamed(folder, folder / source_.path().filename());
    if (!file_) fail("it must be unpacked, and {} takes no temporary file", folder.string());
  }
  const Stretch room = {&*file_, used_, bytes};
  used_ += bytes;
  return room;
}

bool Container::begins(std::string_view start) {
  return start.starts_with(kZipMark) ||
         (start.starts_with('\x80') && start.find(kSequenceMark) != std::string_view::npos);
}

Container::Container(const File& file, Copies& copies) : file_(file), copies_(copies) {
  text_at({&file, 0, file.size()}).starts_with(kZipMark) ? open_archive() : open_sequence();
}

/// Five pickles: the mark, a version, the machine, the object, and the storages' keys. Then for each of those
/// keys, its count of elements in 8 bytes, and the elements.
void Container::open_sequence() {
  const uint64_t end = file_.size();
  uint64_t at = 0;
  for (int count = 0; count < 4; ++count) pickle_ = std::make_unique<Pickle>(file_, at, end);
  std::map<std::string, DType> types;
  for (const Pickle::Value& value : pickle_->values()) {
    if (const std::optional<Storage> found = Storage::of(*pickle_, value)) types[found->key] = found->type;
  }
  const Pickle keys(file_, at, end);
  for (size_t index = 0; index < keys.root().items.size(); ++index) {
    const std::string& key = keys.item(keys.root(), index).text;
    if (!types.contains(key) || storages_.contains(key)) fail("its list of storages is damaged");
    if (end - at < 8) fail("it ends too soon");
    const auto elements = load<uint64_t>(text_at({&file_, at, 8}).data());
    at += 8;
    if (elements > (end - at) / dtype_bytes(types[key], 1)) fail("it ends too soon");
    at += (storages_[key] = {&file_, at, dtype_bytes(types[key], elements)}).bytes;
  }
}

void Container::open_archive() {
  stream_ = std::fopen(file_.path().c_str(), "rbe");
  zip_source_t* source = stream_ != nullptr ? zip_source_filep_create(stream_, 0, -1, nullptr) : nullptr;
  zip_t* opened = source != nullptr ? zip_open_from_source(source, ZIP_RDONLY, nullptr) : nullptr;
  if (opened == nullptr) {
    zip_source_free(source);
    fail("it is a zip archive that is cut short or damaged");
  }
  archive_.reset(opened, zip_discard);
  const char* first = zip_get_name(opened, 0, ZIP_FL_ENC_RAW);
  folder_ = first != nullptr ? first : "";
  folder_.resize(folder_.find('/') + 1);
  std::optional<Stretch> place = entry("data.pkl");
  if (!place) fail("it is a zip archive that torch.save() did not write");
  if (const std::optional<Stretch> order = entry("byteorder"); order && text_at(*order) != "little")
    fail("it was saved on a big-endian machine");
  pickle_ = std::make_unique<Pickle>(*place->file, place->offset, place->offset + place->bytes);
}

std::optional<Stretch> Container::entry(const std::string& name) {
  zip_stat_t facts;
  if (zip_stat(archive_.get(), (folder_ + name).c_str(), ZIP_FL_ENC_RAW, &facts) != 0) return std::nullopt;
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> reading(
      zip_fopen_index(archive_.get(), facts.index, 0), zip_fclose);
  const auto require = [&](bool is_sound) {
    if (!is_sound) fail("its entry {} is damaged", quote(name));
  };
  require(reading != nullptr);
  std::vector<std::byte> piece(
      std::min<uint64_t>(facts.size, facts.comp_method == ZIP_CM_STORE ? 1 : 1 << 20));
  const auto read = [&](size_t bytes) {
    require(zip_fread(reading.get(), piece.data(), bytes) == static_cast<zip_int64_t>(bytes));
    return std::span(piece).first(bytes);
  };
  if (facts.comp_method == ZIP_CM_STORE && facts.size > 1) {
    // libzip tells no offsets, but it leaves the stream just after what it has read.
    read(1);
    const auto offset = static_cast<uint64_t>(ftello(stream_)) - 1;
    require(offset <= file_.size() && facts.size <= file_.size() - offset && facts.size == facts.comp_size);
    return Stretch{&file_, offset, facts.size};
  }
  const Stretch room = copies_.reserve(facts.size);
  for (uint64_t done = 0; done < room.bytes; done += piece.size()) {
    throw_if_interrupted();
    room.file->write_at(room.offset + done, read(std::min<uint64_t>(piece.size(), room.bytes - done)));
  }
  std::byte beyond{};
  require(zip_fread(reading.get(), &beyond, 1) == 0);  // This compares the checksum.
  return room;
}

Stretch Container::storage(const std::string& key) {
  if (storages_.contains(key)) return storages_[key];
  const std::optional<Stretch> found = archive_ ? entry("data/" + key) : std::nullopt;
  if (!found) fail("it lacks the storage {}", quote(key));
  return storages_[key] = *found;
}

}  // namespace zubda::torch
