#include "compare/runner.h"

#include <fmt/format.h>

#include <set>

#include "base/checksum.h"
#include "base/error.h"
#include "base/function_ref.h"
#include "base/progress.h"
#include "base/resources.h"
#include "base/words.h"
#include "compare/passage.h"
#include "meter/child.h"
#include "meter/sysfs.h"

namespace zubda::compare {
namespace {

using Words = std::vector<std::string>;

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::string hash_of(const Words& words) {
  const std::string text = Json(Json::Array(words.begin(), words.end())).dump();
  return fmt::format("{:016x}", checksum_of(std::as_bytes(std::span(text))));
}

/// Changes when the file does, or any file in the folder.
std::string stamp_of(const Path& path) {
  std::string stamp = path.string();
  std::error_code missing;
  for (const Path& file : is_directory(path, missing) ? meter::entries_of(path) : std::vector{path})
    stamp += fmt::format(" {} {}", file_size(file, missing),
                         last_write_time(file, missing).time_since_epoch().count());
  return stamp;
}

std::string stamp_of_scripts(const Contender& contender, const Path& folder) {
  std::string stamp;
  for (const std::string& word : contender.command) {
    // Not other files, which the command itself may write.
    const std::string ending = lower_case(Path(word).extension().string());
    if (ending == ".py" || ending == ".sh" || ending == ".r" || ending == ".js" || word.starts_with("./"))
      stamp += stamp_of(folder / word);
  }
  return stamp;
}

Path own_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

/// Of the last few megabytes of a file that may be huge, the line after the last `holds`, or else the last
/// line.
std::string last_line(const Path& path, std::string_view holds = "") {
  const File file = File::open(path);
  std::string tail(std::min<uint64_t>(file.size(), 16 << 20), '\0');
  file.read_at(file.size() - tail.size(), std::as_writable_bytes(std::span(tail)));
  const size_t found = holds.empty() ? std::string::npos : tail.rfind(holds);
  if (found != std::string::npos)
    return std::string(trim(split(std::string_view(tail).substr(found + holds.size()), '\n')[0]));
  return std::string(split(trim(tail), '\n').back());
}

std::optional<Json> object_in(const std::string& text) try {
  Json json = Json::parse(text, "");
  return json.get_if<Json::Object>() != nullptr ? std::optional(json) : std::nullopt;
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace

struct Runner::Session {
  /// The last line of its output. An error, with its last words, if it fails.
  std::string execute(const Words& words) {
    const meter::Parent::Streams streams = {runner.folder_ / "output", runner.folder_ / "errors",
                                            plan.folder};
    const meter::Ending ending = parent.run(Words{own_program()} + words, streams);
    if (parent.asked_to_end() != 0) {
      note("The same command goes on from here.");
      throw Interrupted();
    }
    if (ending.status() != 0)
      fail("exit status {}: {}", ending.status(),
           printable(last_line(streams.errors, "zubda: ").substr(0, 500)));
    return last_line(streams.output);
  }

  /// `words` and `round` name the result.
  Json kept_or_made(const Words& words, size_t round, const std::string& label,
                    FunctionRef<Json()> make) const {
    const Path file = runner.folder_ / fmt::format("{}-{}.json", hash_of(words), round);
    std::error_code missing;
    if (const std::optional<Json> kept =
            object_in(exists(file, missing) ? read_file(file, kMaxJsonFileBytes) : ""))
      return *kept;
    note(printable(label));
    Json made = make();
    write_file(file, made.dump(), IfExists::kReplace);
    return made;
  }

  Json quality_of(const Contender& contender) {
    Words words =
        Words{"eval", contender.model, "--reference", contender.reference, "--json"} + contender.flags;
    if (contender.is_encoder) {
      words = words + Words{"--data", plan.data.value_or("")};
    } else {
      if (!plan.text) write_file(runner.folder_ / "passage.txt", kPassage, IfExists::kReplace);
      words = words + Words{"--text",    plan.text.value_or(runner.folder_ / "passage.txt"),
                            "--context", std::to_string(plan.context),
                            "--chunks",  std::to_string(plan.chunks)};
    }
    return kept_or_made(words, 0, "Quality: " + contender.name,
                        [&] { return Json::parse(execute(words), "eval's output"); });
  }

  Json run_ours(const Contender& contender) {
    Words words = {"bench", contender.model, "--meter", "--json"};
    for (const auto& [flag, count] : {std::pair{"--repeats", plan.inferences},
                                      {"--warmup", plan.warmup},
                                      {"--sequences", contender.batch_size}})
      words = words + Words{flag, std::to_string(count)};
    if (!contender.takes_images) words = words + Words{"--prompt-tokens", std::to_string(plan.prompt_tokens)};
    if (!contender.is_encoder) words = words + Words{"--new-tokens", std::to_string(plan.new_tokens)};
    if (contender.threads != 0) words = words + Words{"--threads", std::to_string(contender.threads)};
    return Json::parse(execute(words + contender.flags + runner.meter_flags_), "bench's output");
  }

  Json run_outside(const Contender& contender) {
    const Path report = runner.folder_ / "meter.json";
    const Words words =
        Words{"meter", "--quiet", "--output", report, "--gpus", contender.uses_gpus ? "on" : "off"} +
        runner.meter_flags_ + Words{"--"} + contender.command;
    if (warmed.insert(contender.name).second && plan.warmup != 0) execute(words);
    const std::string line = execute(words);
    // Here, so that a round with a bad line is not kept.
    const Json printed = line.starts_with("{\"") ? Json::parse(line, "its last line") : Json();
    const JsonField fields(printed, "its last line");
    fields["quality"].number_or(0);
    fields["size_bytes"].integer_or(0, 0, INT64_MAX);
    for (const JsonField& latency : fields["latencies_seconds"].present()
                                        ? fields["latencies_seconds"].items()
                                        : std::vector<JsonField>()) {
      if (latency.number() < 0) latency.refuse("is negative");
    }
    Json round = Json::load(report);
    round.get_if<Json::Object>()->emplace_back("printed", printed);
    return round;
  }

  Runner& runner;
  const Plan& plan;
  meter::Parent parent = {};
  std::set<std::string> warmed = {};
};

Runner::Runner(const Plan& plan, const RunOptions& options) : plan_(plan), meter_flags_(options.meter_flags) {
  // All but the number of rounds and the limits, so that those may change.
  Words facts = Words{host_name(), stamp_of(own_program()), plan.folder,
                      plan.text ? stamp_of(*plan.text) : "", plan.data ? stamp_of(*plan.data) : ""} +
                meter_flags_;
  for (const Plan::Count& count : Plan::counts())
    facts.push_back(count.member == &Plan::rounds ? "" : std::to_string(plan.*count.member));
  for (const Contender& contender : plan.contenders) {
    facts = facts +
            Words{contender.name, stamp_of(contender.model), stamp_of(contender.reference),
                  fmt::format("{} {} {}", contender.threads, contender.batch_size, contender.uses_gpus)} +
            contender.flags + contender.command;
  }
  folder_ = absolute(options.cache) / ("compare-" + hash_of(facts));
  std::error_code error;
  create_directories(folder_, error);
  if (error) fail("cannot make {}: {}; give another --cache", folder_.string(), error.message());
  if (!lock_.emplace(File::open_writable(folder_ / "lock")).try_lock())
    fail("this comparison is already running; wait for it, or stop it");
  const std::vector<Path> kept = meter::entries_of(folder_, "", ".json");
  if (options.restart) {
    for (const Path& file : kept) remove(file, error);
  } else if (!kept.empty()) {
    note("Going on with a comparison that did not finish; --restart would begin anew.");
  }
}

std::vector<Findings> Runner::run() {
  Session session = {*this, plan_};
  const size_t count = plan_.contenders.size();
  std::vector<Findings> all(count);
  const auto attempt = [&](size_t number, FunctionRef<void(const Contender&, Findings&)> work) {
    try {
      if (all[number].error.empty()) work(plan_.contenders[number], all[number]);
    } catch (const Interrupted&) {
      throw;
    } catch (const Error& error) {
      all[number].error = error.what();
      note("{} failed, with {}", quote(plan_.contenders[number].name), error.what());
    }
  };
  for (size_t number = 0; number < count; ++number) {
    attempt(number, [&](const Contender& contender, Findings& found) {
      if (contender.is_ours()) found.quality = session.quality_of(contender);
    });
  }
  for (size_t round = 1; round <= plan_.rounds; ++round) {
    // Each round begins with another, so that none always meets a cool machine.
    for (size_t turn = 0; turn < count; ++turn) {
      attempt((round - 1 + turn) % count, [&](const Contender& contender, Findings& found) {
        found.rounds.push_back(session.kept_or_made(
            {contender.name, stamp_of_scripts(contender, plan_.folder)}, round,
            fmt::format("Round {} of {}: {}", round, plan_.rounds, contender.name), [&] {
              return contender.is_ours() ? session.run_ours(contender) : session.run_outside(contender);
            }));
      });
    }
  }
  return all;
}

void Runner::forget() const {
  std::error_code ignored;
  remove_all(folder_, ignored);
}

}  // namespace zubda::compare
