#include "base/csv.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <memory>

#include "base/error.h"
#include "base/text_file.h"
#include "base/words.h"

namespace zubda {
namespace {

constexpr size_t kMaxCsvBytes = 256 << 20;

std::string cell(const Json& value) {
  const std::string* text = value.get_if<std::string>();
  if (text == nullptr) return value.dump() == "null" ? "" : value.dump();
  const bool formula = trim(*text).find_first_of("=+-@") == 0;
  std::string quoted = formula ? "\"'" : "\"";
  for (const char letter : printable(*text)) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

std::string line_of(const Json::Object& row, bool keys) {
  std::string line;
  for (const auto& [key, value] : row)
    line += (&key == &row[0].first ? "" : ",") + (keys ? key : cell(value));
  return line;
}

/// The file with the row added.
std::string extended(const Path& file, const Json::Object& row) {
  std::error_code missing;
  std::string bytes = exists(file, missing) ? read_file(file, kMaxCsvBytes) : "";
  const std::string text = decode_text(bytes, file.string());
  if (trim(text).empty()) return to_csv({&row, 1});
  if (bytes.find('\0') != std::string::npos) bytes = text;  // It was UTF-16.
  std::string header = lower_case(trim(text).substr(0, trim(text).find_first_of("\r\n")));
  std::erase_if(header, [](char letter) { return letter == '"' || letter == ' '; });
  header.resize(header.find_last_not_of(',') + 1);
  if (header != line_of(row, true)) {
    fail("cannot add a row to {}: {}; give a new file's name", file.string(),
         header.find(',') == std::string::npos && header.find_first_of(";\t") != std::string::npos
             ? "it was saved with semicolons or tabs instead of commas"
             : "its first line does not have this command's columns");
  }
  const std::string end = text.find("\r\n") != std::string::npos ? "\r\n" : "\n";
  return bytes + (bytes.ends_with('\n') ? "" : end) + line_of(row, false) + end;
}

}  // namespace

std::string to_csv(std::span<const Json::Object> rows) {
  std::string text = rows.empty() ? "" : line_of(rows[0], true) + "\n";
  for (const Json::Object& row : rows) text += line_of(row, false) + "\n";
  return text;
}

void check_csv_columns(const Path& file, const Json::Object& row) { extended(file, row); }

void append_csv_row(const Path& name, const Json::Object& row) {
  std::error_code missing;
  const Path file = is_symlink(name, missing) ? weakly_canonical(name) : name;
  // The folder is locked, since the file is replaced.
  const int folder = open((file.parent_path() / ".").c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  const std::unique_ptr<const int, void (*)(const int*)> closer(&folder,
                                                                [](const int* opened) { close(*opened); });
  flock(folder, LOCK_EX);
  const std::filesystem::file_status before = status(file, missing);
  AtomicFile replacement(file, IfExists::kReplace);
  replacement.append(extended(file, row));
  replacement.commit();
  if (exists(before)) permissions(file, before.permissions(), missing);
}

}  // namespace zubda
