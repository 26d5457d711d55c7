#include "store/hub/listing.h"

#include "base/error.h"
#include "base/json_field.h"
#include "store/hub/model_name.h"
#include "store/support_files.h"
#include "store/weight_files.h"

namespace zubda::hub {
namespace {

constexpr int kFormatVersion = 1;
constexpr int64_t kMaxFileBytes = int64_t{1} << 50;

int64_t size_in(const JsonField& field) { return field.integer_or(-1, 0, kMaxFileBytes); }

}  // namespace

std::optional<Listing> Listing::load(const Path& path) try {
  const Json json = Json::load(path);
  const JsonField root(json, path.string());
  root["format_version"].integer(kFormatVersion, kFormatVersion);
  Listing listing;
  for (const auto& [name, value] : root["files"].object()) {
    const JsonField file(value, path.string());
    Entry entry{size_in(file["lfs_size"].or_else(file["size"])), file["blob_id"].string_or(""), {}, {}};
    if (file["lfs_sha256"].present()) entry.lfs_hash = file["lfs_sha256"].string();
    listing.add(name, std::move(entry));
  }
  return listing;
} catch (const Interrupted&) {
  throw;
} catch (const Error&) {
  return std::nullopt;
}

void Listing::add_page(const Json& page, const std::string& source) {
  for (const JsonField& file : JsonField(page, source).items()) {
    if (file["type"].string_or("file") != "file") continue;
    const JsonField lfs = file["lfs"];
    Entry entry{size_in(lfs["size"].or_else(file["size"])), file["oid"].string_or(""), {}, {}};
    if (lfs.present()) entry.lfs_hash = lfs["oid"].string_or("");
    if (const std::string xet = file["xetHash"].string_or(""); is_sha256(xet)) entry.xet_hash = xet;
    add(file["path"].string(), std::move(entry));
  }
}

void Listing::add(const std::string& name, Entry entry) {
  if (stays_inside_folder(name)) files_[name] = std::move(entry);
  exact_ = exact_ && blob(name).has_value() && is_git_hash(files_[name].git_hash);
}

std::string Listing::to_json() const {
  Json::Object files;
  for (const auto& [name, entry] : files_) {
    Json::Object fields{{"size", entry.bytes}, {"blob_id", entry.git_hash}};
    if (entry.lfs_hash) {
      fields.emplace_back("lfs_sha256", *entry.lfs_hash);
      fields.emplace_back("lfs_size", entry.bytes);
    }
    if (!entry.xet_hash.empty()) fields.emplace_back("xet_hash", entry.xet_hash);
    files.emplace_back(name, std::move(fields));
  }
  return Json(Json::Object{{"format_version", kFormatVersion}, {"files", std::move(files)}}).dump(1);
}

std::vector<std::string> Listing::names() const {
  std::vector<std::string> all;
  all.reserve(files_.size());
  for (const auto& [name, entry] : files_) all.push_back(name);
  return all;
}

std::vector<std::string> Listing::top_level_names() const {
  std::vector<std::string> names;
  for (const auto& [name, entry] : files_) {
    if (name.find('/') == std::string::npos || is_additional_template(name)) names.push_back(name);
    if (name == kPoolingConfig) names.emplace_back(kPoolingFolder);
  }
  return names;
}

std::optional<uint64_t> Listing::size_of(const std::string& name) const {
  const auto found = files_.find(name);
  if (found == files_.end() || found->second.bytes < 0) return std::nullopt;
  return found->second.bytes;
}

std::optional<Blob> Listing::blob(const std::string& name) const {
  const auto found = files_.find(name);
  if (found == files_.end() || found->second.bytes < 0) return std::nullopt;
  const Entry& entry = found->second;
  if (entry.lfs_hash ? !is_sha256(*entry.lfs_hash) : !is_git_hash(entry.git_hash)) return std::nullopt;
  return Blob{entry.lfs_hash.value_or(entry.git_hash), static_cast<uint64_t>(entry.bytes)};
}

}  // namespace zubda::hub
