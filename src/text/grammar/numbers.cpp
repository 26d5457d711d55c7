#include "text/grammar/numbers.h"

#include <algorithm>
#include <cfloat>
#include <charconv>
#include <cmath>
#include <map>
#include <tuple>

namespace zubda::grammar {
namespace {

/// More could be beyond a double.
constexpr size_t kMostWholeDigits = 308;

enum class Fraction { kNone, kRequired, kOptional };

template <typename... Arguments>
std::string printed(Arguments... arguments) {
  char text[400];
  return {text, std::to_chars(text, text + sizeof text, arguments...).ptr};
}

/// The decimals from `low` to `high` that have `whole` digits before the point, as those two have. Each is
/// given as its digits, and zeros follow. An empty `high` is no bound.
class Decimals {
 public:
  Decimals(Automaton& automaton, std::string low, std::string high, size_t whole, Fraction fraction,
           State next)
      : out_(automaton),
        low_(std::move(low)),
        high_(std::move(high)),
        whole_(whole),
        fraction_(fraction),
        next_(next) {
    std::erase(low_, '.');
    std::erase(high_, '.');
    low_.erase(low_.find_last_not_of('0') + 1);
  }

  State add() { return from(0, true, !high_.empty()); }

 private:
  /// The flags say whether the digits so far are those of that bound.
  State from(size_t at, bool at_low, bool at_high) {
    at_low = at_low && at < low_.size();
    const auto [entry, is_new] = states_.try_emplace({at, at_low, at_high});
    if (!is_new) return entry->second;
    if (at == whole_ && fraction_ == Fraction::kNone) return entry->second = next_;
    const char least = at_low ? low_[at] : '0';
    const char most = !at_high ? '9' : at < high_.size() ? high_[at] : '0';
    if (at > whole_ && !at_low && (!at_high || at >= high_.size())) {
      return entry->second = out_.repeat(
                 0, Automaton::kUnbounded, [&](State after) { return out_.range('0', most, after); }, next_);
    }
    std::vector<State> ways;
    for (char first = least; first <= most;) {
      const bool stays_low = at_low && first == least;
      const bool stays_high = at_high && first == most;
      const char last = stays_low || stays_high ? first : static_cast<char>(most - (at_high ? 1 : 0));
      ways.push_back(out_.range(first, last, from(at + 1, stays_low, stays_high)));
      first = static_cast<char>(last + 1);
    }
    const State more = out_.text(at == whole_ ? "." : "", out_.any_of(ways));
    const bool may_end = !at_low && (at > whole_ || (at == whole_ && fraction_ == Fraction::kOptional));
    return entry->second = may_end ? out_.any_of({more, next_}) : more;
  }

  Automaton& out_;
  std::string low_;
  std::string high_;
  size_t whole_;
  Fraction fraction_;
  State next_;
  std::map<std::tuple<size_t, bool, bool>, State> states_;
};

/// Without a sign or an exponent. An empty `high` is no bound.
State add_plain(Automaton& out, const std::string& low, const std::string& high, Fraction fraction,
                State next) {
  const size_t shortest = std::min(low.find('.'), low.size());
  const size_t longest = high.empty() ? kMostWholeDigits + 1 : std::min(high.find('.'), high.size());
  if (shortest == longest) return Decimals(out, low, high, shortest, fraction, next).add();
  std::vector<State> ways = {Decimals(out, low, "", shortest, fraction, next).add()};
  if (!high.empty()) ways.push_back(Decimals(out, "1", high, longest, fraction, next).add());
  if (longest - shortest > 1) {
    const State rest = out.counted(
        shortest, longest - 2, [&](State after) { return out.range('0', '9', after); },
        Decimals(out, "", "", 0, fraction, next).add());
    ways.push_back(out.range('1', '9', rest));
  }
  return out.any_of(ways);
}

State add_exponent(Automaton& out, int low, int high, State next) {
  const auto digits = [&](int least, int most) {
    const State first = add_plain(out, printed(least), printed(most), Fraction::kNone, next);
    return out.any_of({first, out.text("0", first)});
  };
  std::vector<State> ways;
  if (low < 0) ways.push_back(out.text("-", digits(std::max(-high, 1), -low)));
  if (high >= 0) {
    const State first = digits(std::max(low, 0), high);
    ways.insert(ways.end(), {first, out.text("+", first)});
  }
  return out.bytes(ByteSet().set('e').set('E'), out.any_of(ways));
}

/// Both are positive.
State add_scientific(Automaton& out, double low, double high, State next) {
  const auto parts_of = [](double value) {
    const std::string text = printed(value, std::chars_format::scientific);
    return std::pair(text.substr(0, text.find('e')), std::stoi(text.substr(text.find('e') + 1)));
  };
  const auto way = [&](const std::string& least, const std::string& most, int first, int last) {
    return Decimals(out, least, most, 1, Fraction::kOptional, add_exponent(out, first, last, next)).add();
  };
  const auto [least, first] = parts_of(low);
  const auto [most, last] = parts_of(high);
  if (first == last) return way(least, most, first, last);
  std::vector<State> ways = {way(least, "", first, first), way("1", most, last, last)};
  if (last - first > 1) ways.push_back(way("1", "", first + 1, last - 1));
  return out.any_of(ways);
}

long double least_integer(Bound low) {
  return std::ceil(low.inclusive || std::isinf(low.value) ? low.value : std::nextafter(low.value, HUGE_VALL));
}

/// Rounding keeps order, so a decimal that is not below this one's shortest form is read as no less.
double least_double(Bound low) {
  const auto near = static_cast<double>(low.value);
  return near < low.value || (near == low.value && !low.inclusive) ? std::nextafter(near, HUGE_VAL) : near;
}

}  // namespace

std::optional<State> add_number(Automaton& automaton, Bound low, Bound high, bool whole, State next) {
  constexpr double kBeyondPlain = 1e308;
  std::vector<State> ways;
  for (const std::string_view sign : {"", "-"}) {
    const Bound nearer = sign.empty() ? low : Bound{-high.value, high.inclusive};
    const Bound farther = sign.empty() ? Bound{-high.value, high.inclusive} : low;  // Negated.
    if (!sign.empty() && low.value >= 0) break;
    const auto add = [&](State first) { ways.push_back(automaton.text(sign, first)); };
    const auto add_fixed = [&](auto least, auto most, Fraction fraction, auto... precision) {
      const auto fixed = [&](auto value) {
        return printed(std::abs(value), std::chars_format::fixed, precision...);
      };
      if (least <= most && least < kBeyondPlain)
        add(add_plain(automaton, fixed(least), std::isinf(most) || most == DBL_MAX ? "" : fixed(most),
                      fraction, next));
    };
    add_fixed(std::max(least_integer(nearer), sign.empty() ? 0.0L : 1.0L), -least_integer(farther),
              Fraction::kNone, 0);
    if (whole) continue;
    const double least = least_double(nearer);
    const double most = std::min(-least_double(farther), DBL_MAX);
    add_fixed(std::max(least, 0.0), most, Fraction::kRequired);
    if (const double positive = std::max(least, DBL_TRUE_MIN); positive <= most)
      add(add_scientific(automaton, positive, most, next));
  }
  return ways.empty() ? std::nullopt : std::optional(automaton.any_of(ways));
}

}  // namespace zubda::grammar
