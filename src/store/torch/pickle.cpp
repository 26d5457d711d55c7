#include "store/torch/pickle.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/units.h"

// The opcodes are those of Python's pickletools.

namespace zubda::torch {
namespace {

using Value = Pickle::Value;
using Kind = Value::Kind;

class PickleInput {
 public:
  PickleInput(const File& file, uint64_t& offset, uint64_t end)
      : file_(file), at_(offset), first_(offset), end_(end) {}

  /// Valid until the next call.
  std::string_view take(uint64_t bytes) {
    constexpr uint64_t kPieceBytes = 1 << 16;
    if (bytes > end_ - at_) fail("its pickle ends too soon");
    if (at_ - first_ + bytes > Pickle::kMaxBytes)
      fail("its pickle is larger than {}", format_bytes(Pickle::kMaxBytes));
    if (at_ + bytes > held_from_ + held_.size() || held_.empty()) {
      throw_if_interrupted();
      held_.resize(std::min(std::max(bytes, kPieceBytes), end_ - at_));
      file_.read_at(held_from_ = at_, std::as_writable_bytes(std::span(held_)));
    }
    at_ += bytes;
    return std::string_view(held_).substr(at_ - bytes - held_from_, bytes);
  }

  /// Little-endian, of up to 8 bytes.
  uint64_t number(size_t bytes) {
    uint64_t value = 0;
    take(bytes).copy(reinterpret_cast<char*>(&value), bytes);
    return value;
  }

  std::string line() {
    std::string text;
    for (char next = 0; (next = take(1)[0]) != '\n';) text += next;
    return text;
  }

 private:
  const File& file_;
  uint64_t& at_;
  uint64_t first_;
  uint64_t end_;
  std::string held_;
  uint64_t held_from_ = 0;
};

class PickleMachine {
 public:
  PickleMachine(PickleInput& input, std::vector<Value>& values) : input_(input), values_(values) {}

  uint32_t run() {
    for (uint8_t opcode = 0; (opcode = input_.number(1)) != '.';) {
      if (!push_plain(opcode) && !combine(opcode) && !arrange(opcode))
        fail("its pickle has the opcode 0x{:02x}, which PyTorch does not write", opcode);
      if (std::max({values_.size(), stack_.size(), marks_.size(), memo_.size(), gathered_ / 4}) >
          Pickle::kMaxValues)
        fail("its pickle has more than {} values", with_commas(Pickle::kMaxValues));
    }
    return pop();
  }

 private:
  bool push_plain(uint8_t opcode) {
    const auto integer = [&](uint64_t value) { return push({Kind::kInteger, static_cast<int64_t>(value)}); };
    const auto text = [&](size_t length_bytes) {
      return push({Kind::kText, 0, std::string(input_.take(input_.number(length_bytes)))});
    };
    switch (opcode) {
      case 'G': input_.take(8); return push({});
      case 'N': return push({});
      case 0x88:
      case 0x89: return integer(opcode == 0x88 ? 1 : 0);
      case 'K': return integer(input_.number(1));
      case 'M': return integer(input_.number(2));
      case 'J': return integer(static_cast<int32_t>(input_.number(4)));
      case 0x8A:
      case 0x8B: return push(long_integer(input_.number(opcode == 0x8A ? 1 : 4)));
      case 'C':
      case 'U':
      case 0x8C: return text(1);
      case 'B':
      case 'T':
      case 'X': return text(4);
      case 0x8D:
      case 0x8E:
      case 0x96: return text(8);
      case ')':
      case ']':
      case 0x8F: return push({Kind::kList});
      case '}': return push({Kind::kDict});
      case 'c': {
        const std::string module = input_.line();
        return push({Kind::kName, 0, module + "." + input_.line()});
      }
      default: return false;
    }
  }

  bool combine(uint8_t opcode) {
    switch (opcode) {
      case 0x85:
      case 0x86:
      case 0x87: return push({Kind::kList, 0, {}, pop_last(opcode - 0x84)});
      case 't':
      case 0x91: return push({Kind::kList, 0, {}, pop_marked()});
      case 'a': return extend(pop_last(1), Kind::kList);
      case 'e':
      case 0x90: return extend(pop_marked(), Kind::kList);
      case 's': return extend(pop_last(2), Kind::kDict);
      case 'u': return extend(pop_marked(), Kind::kDict);
      case 'Q': return push({Kind::kPersistent, 0, {}, pop_last(1)});
      case 0x92: pop(); [[fallthrough]];  // The keyword arguments.
      case 0x81:
      case 'R': return push(call(pop_last(2)));
      case 0x93: {
        const std::vector<uint32_t> parts = pop_last(2);
        return push(
            {Kind::kName, 0, fmt::format("{:.200}.{:.200}", values_[parts[0]].text, values_[parts[1]].text)});
      }
      default: return false;
    }
  }

  bool arrange(uint8_t opcode) {
    switch (opcode) {
      case 0x80: input_.take(1); break;  // The protocol.
      case 0x95: input_.take(8); break;  // A frame's length.
      case '(': marks_.push_back(stack_.size()); break;
      case '1': pop_marked(); break;
      case '0':
      case 'b': pop(); break;  // An object's state is of no use without its code.
      case 'q':
      case 'r': memo_[input_.number(opcode == 'q' ? 1 : 4)] = top(); break;
      case 0x94: memo_.emplace(memo_.size(), top()); break;
      case 'h':
      case 'j': {
        const auto found = memo_.find(input_.number(opcode == 'h' ? 1 : 4));
        require(found != memo_.end());
        stack_.push_back(found->second);
        break;
      }
      default: return false;
    }
    return true;
  }

  Value long_integer(uint64_t bytes) {
    if (bytes == 0) return {Kind::kInteger};
    if (bytes <= 8)
      return {Kind::kInteger,
              static_cast<int64_t>(input_.number(bytes) << (64 - 8 * bytes)) >> (64 - 8 * bytes)};
    input_.take(bytes);
    return {};
  }

  Value call(const std::vector<uint32_t>& parts) {
    const std::string& name = values_[parts[0]].text;
    if (name != "collections.OrderedDict" && name != "collections.defaultdict")
      return {Kind::kCall, 0, {}, parts};
    // Python 2 gave the members as a list of pairs.
    Value dict = {Kind::kDict};
    const std::vector<uint32_t>& arguments = values_[parts[1]].items;
    if (arguments.empty()) return dict;
    for (const uint32_t pair : values_[arguments[0]].items) {
      const std::vector<uint32_t>& both = values_[pair].items;
      require(both.size() == 2);
      dict.items.insert(dict.items.end(), both.begin(), both.end());
    }
    gathered_ += dict.items.size();
    return dict;
  }

  static void require(bool is_sound) {
    if (!is_sound) fail("its pickle is damaged");
  }

  bool push(Value value) {
    if ((text_bytes_ += value.text.size()) > Pickle::kMaxBytes)
      fail("its pickle makes more than {} of text", format_bytes(Pickle::kMaxBytes));
    stack_.push_back(values_.size());
    values_.push_back(std::move(value));
    return true;
  }
  uint32_t top() const {
    require(!stack_.empty());
    return stack_.back();
  }
  uint32_t pop() { return pop_last(1)[0]; }
  std::vector<uint32_t> pop_last(size_t count) {
    require(count <= stack_.size());
    std::vector<uint32_t> items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }
  std::vector<uint32_t> pop_marked() {
    require(!marks_.empty());
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return pop_last(count);
  }
  /// What is put into an object of another class is dropped.
  bool extend(const std::vector<uint32_t>& items, Kind kind) {
    Value& whole = values_[top()];
    if (whole.kind == kind) whole.items.insert(whole.items.end(), items.begin(), items.end());
    gathered_ += items.size();
    return true;
  }

  PickleInput& input_;
  std::vector<Value>& values_;
  std::vector<uint32_t> stack_;
  std::vector<size_t> marks_;
  std::unordered_map<uint64_t, uint32_t> memo_;
  uint64_t text_bytes_ = 0;
  size_t gathered_ = 0;  ///< Items of all lists and dicts.
};

}  // namespace

Pickle::Pickle(const File& file, uint64_t& offset, uint64_t end) {
  PickleInput input(file, offset, end);
  root_ = PickleMachine(input, values_).run();
}

const Value& Pickle::item(const Value& parent, size_t index) const {
  static const Value kNothing;
  return index < parent.items.size() ? values_[parent.items[index]] : kNothing;
}

std::string_view Pickle::callee(const Value& call) const {
  return call.kind == Kind::kCall && item(call, 0).kind == Kind::kName ? item(call, 0).text
                                                                       : std::string_view();
}

}  // namespace zubda::torch
