#include "text/chat/jinja/text.h"

#include <algorithm>

#include "base/error.h"
#include "base/units.h"
#include "text/chat/jinja/budget.h"

namespace zubda::jinja {
namespace {

auto first_ending_after(const std::vector<ByteRange>& ranges, size_t offset) {
  return std::partition_point(ranges.begin(), ranges.end(), [&](ByteRange r) { return r.end <= offset; });
}

}  // namespace

std::string_view Text::view() const {
  return buffer_ ? std::string_view(buffer_->bytes).substr(begin_, size()) : "";
}

bool Text::is_literal(size_t offset) const {
  const auto range = first_ending_after(buffer_->literal, begin_ + offset);
  return range != buffer_->literal.end() && range->begin <= begin_ + offset;
}

std::vector<ByteRange> Text::literal_ranges() const {
  std::vector<ByteRange> ranges;
  if (empty()) return ranges;
  const std::vector<ByteRange>& all = buffer_->literal;
  for (auto range = first_ending_after(all, begin_); range != all.end() && range->begin < end_; ++range) {
    ranges.push_back({std::max(range->begin, begin_) - begin_, std::min(range->end, end_) - begin_});
  }
  return ranges;
}

Text Text::slice(size_t begin, size_t end) const {
  Text part = *this;
  part.begin_ = begin_ + begin;
  part.end_ = begin_ + end;
  return part;
}

void Text::append(std::string_view bytes, bool literal) {
  if (bytes.empty()) return;
  prepare_to_grow(bytes.size());
  buffer_->bytes += bytes;
  if (literal) mark({end_, end_ + bytes.size()});
  end_ += bytes.size();
}

void Text::append(const Text& other) {
  if (other.empty()) return;
  const std::vector<ByteRange> ranges = other.literal_ranges();
  const size_t added = other.size();
  prepare_to_grow(added);
  buffer_->bytes.append(other.buffer_->bytes, other.begin_, added);
  for (const ByteRange range : ranges) mark({end_ + range.begin, end_ + range.end});
  end_ += added;
}

void Text::prepare_to_grow(size_t added) {
  if (size() + added > kMaxTextBytes) {
    fail("a string grows beyond {}; shorten the chat or fix the template", format_bytes(kMaxTextBytes));
  }
  spend_memory(added);
  if (buffer_ && end_ == buffer_->bytes.size()) return;
  spend_memory(size());
  buffer_ = std::make_shared<Buffer>(Buffer{std::string(view()), literal_ranges()});
  spend_memory(buffer_->literal.size() * sizeof(ByteRange));
  begin_ = 0;
  end_ = buffer_->bytes.size();
}

void Text::mark(ByteRange range) {
  std::vector<ByteRange>& ranges = buffer_->literal;
  if (!ranges.empty() && ranges.back().end == range.begin) {
    ranges.back().end = range.end;
  } else {
    spend_memory(sizeof range);
    ranges.push_back(range);
  }
}

}  // namespace zubda::jinja
