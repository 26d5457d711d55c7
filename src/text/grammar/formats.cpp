#include "text/grammar/formats.h"

#include <map>

#include "base/error.h"

namespace zubda::grammar {
namespace {

// RFC 3339, without the year 0 and leap seconds, which validators refuse.
const std::string kFourth = "(0[48]|[2468][048]|[13579][26])";
const std::string kDate =
    R"((([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])-)"
    R"(((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|(\d\d)" +
    kFourth + "|" + kFourth + "00)-02-29)";
const std::string kTime = R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d+)?([Zz]|[-+]([01]\d|2[0-3]):[0-5]\d))";

// RFC 5321's mailbox, with the characters beyond ASCII that RFC 6531 adds.
const std::string kAtom = R"([^\x00-\x20"(),.:;<>@\[\\\]\x7F-\xA0]+)";
const std::string kQuoted = R"("([^\x00-\x1F"\\\x7F]|\\[ -~])*")";
const std::string kLetters = R"([^\x00-/:-@\[-`{-\xA0]+)";
const std::string kDomain = kLetters + R"(((\.|-+))" + kLetters + ")*";
const std::string kAddressLiteral = R"(\[(\d{1,3}(\.\d{1,3}){3}|IPv6:[\da-fA-F:.]{2,45})\])";

const std::map<std::string, std::string> kFormats = {
    {"date", "^" + kDate + "$"},
    {"time", "^" + kTime + "$"},
    {"date-time", "^" + kDate + "[Tt]" + kTime + "$"},
    {"uuid", R"(^[\da-fA-F]{8}(-[\da-fA-F]{4}){3}-[\da-fA-F]{12}$)"},
    {"email",
     "^(" + kAtom + R"((\.)" + kAtom + ")*|" + kQuoted + ")@(" + kDomain + "|" + kAddressLiteral + ")$"}};

}  // namespace

const std::string& pattern_of_format(const JsonField& format) {
  if (!kFormats.contains(format.string()))
    format.refuse(fmt::format("is {}, which is not enforced; these are: date, date-time, email, time, uuid",
                              quote(format.string())));
  return kFormats.at(format.string());
}

}  // namespace zubda::grammar
