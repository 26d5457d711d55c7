

#include "base/error.h"
#include "base/progress.h"
#include "base/words.h"
#include "cli/commands.h"
#include "cli/common_arguments.h"
#include "cli/meter_arguments.h"
#include "meter/child.h"
#include "meter/csv_log.h"
#include "meter/model_size.h"
#include "meter/pages/power_log.h"
#include "meter/pages/run_page.h"
#include "meter/sysfs.h"
#include "store/packed/model_tensors.h"
#include "store/resolve_model.h"

namespace zubda::cli {
namespace {

/// As the files hold them.
meter::ModelSize size_of_model(const std::string& model) {
  const ModelTensors tensors = ModelTensors::open(resolve_model(model, ModelParts::kAll));
  uint64_t count = 0;
  uint64_t bytes = 0;
  for (const OriginalFile& file : tensors.files()) {
    for (const TensorInfo& tensor : file.tensors) {
      if (tensor.name.ends_with(".attn.bias") && tensor.shape.size() == 4) continue;  // GPT-2's masks.
      count += tensor.elements();
      bytes += tensor.bytes;
    }
  }
  if (count == 0) fail("--model {} has no weights; give --parameters and --precision", model);
  if (const PackedFile* packed = tensors.source().packed()) bytes = packed->file().size();
  return {static_cast<double>(count), 8 * static_cast<double>(bytes) / static_cast<double>(count)};
}

/// As a shell would take it.
std::string command_text(const std::vector<std::string>& words) {
  std::string text;
  for (const std::string& word : words) text += (text.empty() ? "" : " ") + shell_word(word);
  return printable(text);
}

/// By its name alone, since a service's arguments may hold secrets.
std::string describe_process(int pid) {
  if (!meter::start_of(pid))
    fail("--pid {} is no running process that this user can see; `pgrep NAME` finds one", pid);
  return fmt::format("{} (process {})", printable(meter::read_attribute(fmt::format("/proc/{}/comm", pid))),
                     pid);
}

/// A report's plain values, with its range and the names of its flags.
Json::Object row_of(const Json::Object& report, const Usage& usage) {
  Json::Object row = report;
  std::erase_if(row, [](const Json::Member& member) {
    // A spreadsheet can subtract, and the files that exist keep their columns.
    return member.first == "active_joules" || (member.first == "currency" && member.second.is_null()) ||
           member.second.get_if<Json::Array>() != nullptr || member.second.get_if<Json::Object>() != nullptr;
  });
  std::string flags;
  for (const MeterFlag& flag : usage.flags) flags += (flags.empty() ? "" : " ") + flag.name;
  const auto peak = [](const std::optional<Heat>& heat) { return heat ? Json(heat->peak_celsius) : Json(); };
  row.insert(row.end(), {{"energy_low_joules", usage.total(&Energy::low_joules)},
                         {"energy_high_joules", usage.total(&Energy::high_joules)},
                         {"cpu_peak_celsius", peak(usage.cpu_heat)},
                         {"gpu_peak_celsius", peak(usage.gpu_heat)},
                         {"flags", flags}});
  return row;
}

class MeterCommand final : public Command {
 public:
  Help help() const override {
    return {"meter", "Measure any command's energy, carbon, water and heat",
            "zubda meter --region DE --inferences 100 --output runs.csv -- python classify.py"};
  }

  void declare(Arguments& arguments) override {
    arguments.count("--inferences", work_.inferences, 0, INT64_MAX,
                    "How many the command makes, for figures per inference");
    arguments.count("--tokens", work_.tokens, 0, INT64_MAX,
                    "How many the command reads and writes, for figures per token");
    arguments.count("--pid", meter_.options.other_process, 1, INT32_MAX,
                    "Meter this running process and its children, in place of a command");
    arguments.number("--seconds", seconds_, 0.01, 1e9,
                     "For how long to meter --pid. Default: until it ends, or Ctrl-C");
    arguments.text(
        "--parameters", "N", "The model's, such as 124M, for the sustainability score",
        [this](const std::string& text) { parameters_ = meter::parse_parameters("--parameters", text); });
    arguments.text("--precision", "TYPE", "fp32, bf16, int8, int4 or a number of bits",
                   [this](const std::string& text) { bits_ = meter::parse_precision("--precision", text); });
    arguments.text("--model", "DIR", "Take both from this model's weights", model_);
    arguments.output("-o,--output", output_, {".json", ".csv", ".html", ".md"},
                     "Write the report as JSON or as a page, or add a row to a .csv");
    meter_.declare_load(arguments);
    arguments.flag("--json", json_, "Print one JSON object, after the command's output");
    arguments.flag("--quiet", quiet_, "Print no report on standard error");
    arguments.choice("--gpus", {"on", "off"}, "Whether the visible cards count. Default: on",
                     [this](size_t index) { meter_.options.counts_gpus = index == 0; });
    meter_.declare(arguments);
  }

  std::vector<std::string>* wrapped_command() override { return &words_; }
  int status() const override { return status_; }

  void run() override {
    const std::optional<int> pid = meter_.options.other_process;
    if (words_.empty() && !pid)
      fail_usage("give a command after --, as in: zubda meter -- python train.py; or give --pid");
    if (!words_.empty() && pid) fail_usage("--pid takes the place of a command; leave out one of them");
    if (seconds_ && !pid) fail_usage("--seconds is for --pid; leave it out");
    meter_.check_page(output_);
    if (pid && meter_.monthly_requests && !work_.inferences)
      fail_usage("--monthly-requests needs to know how many the process answers meanwhile; add --inferences");
    subject_ = pid ? describe_process(*pid) : command_text(words_);
    find_model_size();
    if (output_) check_output(*output_);

    meter_.options.counts_this_process = false;
    meter::Parent parent;
    Meter meter(meter_.options);
    std::optional<meter::PowerLog> power;
    if (output_ && meter::is_page_name(*output_)) power.emplace(meter);
    started_ = meter::time_stamp();
    try {
      pid ? watch(*pid, parent, meter) : void(ending_ = parent.run(words_));
    } catch (const meter::CannotStart& error) {
      status_ = error.status;
      return note("zubda: " + printable(error.what()));
    }
    meter.stop();
    const Usage usage = meter.total();
    report(usage, power ? power->chart(usage) : meter::Chart());
    if (ending_.signal != 0) meter::die_of(ending_.signal);
    std::_Exit(ending_.code);  // Before a late signal for the command could end this process instead.
  }

 private:
  void watch(int pid, meter::Parent& parent, const Meter& meter) const {
    // A process takes the count of its time with it, so at most this is lost.
    constexpr double kLookSeconds = 0.1;
    if (!seconds_ && !quiet_) note("Metering {} until it ends, or Ctrl-C.", subject_);
    const std::optional<double> start = meter::start_of(pid);
    while (start && meter::start_of(pid) == start && parent.asked_to_end() == 0) {
      const double left = seconds_.value_or(1e18) - meter.total().seconds;
      if (left <= 0) return;
      parent.pause(std::min(left, kLookSeconds));
    }
  }

  void find_model_size() {
    if (model_ && parameters_) fail_usage("--model gives the parameters; leave it or --parameters out");
    if (!model_ && parameters_.has_value() != bits_.has_value())
      fail_usage("--parameters and --precision go together; add {}", bits_ ? "--parameters" : "--precision");
    if (model_) work_.model = size_of_model(*model_);
    if (bits_) work_.model = {work_.model ? work_.model->parameters : parameters_.value_or(0), *bits_};
  }

  static bool is_csv(const Path& file) { return lower_case(file.extension().string()) == ".csv"; }

  /// Before a command that may take days.
  void check_output(const Path& file) const {
    const AtomicFile probe(file);
    if (is_csv(file)) meter::check_csv_log(file, row_of(report_json({}), {}));
  }

  Json::Object report_json(const Usage& usage) const {
    Json::Object report = meter::report_json(usage, Site(meter_.site, usage.tier), usage, work_);
    report.insert(report.begin(), {{"started", started_},
                                   {"command", subject_},
                                   {"exit_status", words_.empty() ? Json() : Json(ending_.status())}});
    report.emplace_back("peak_rss_bytes", words_.empty() ? Json() : Json(ending_.peak_rss_bytes));
    return report;
  }

  void report(const Usage& usage, const meter::Chart& power) const {
    const Json::Object whole = report_json(usage);
    if (!json_ && !quiet_) note(meter::report_text(usage, Site(meter_.site, usage.tier), usage, work_));
    if (json_) print_json(whole);
    if (!output_) return;
    try {
      if (meter::is_page_name(*output_))
        return meter::write_page(*output_, meter::run_page({subject_,
                                                            started_,
                                                            usage,
                                                            power,
                                                            work_,
                                                            {},
                                                            meter_.monthly_requests,
                                                            words_.empty(),
                                                            ending_.status()},
                                                           Site(meter_.site, usage.tier)));
      is_csv(*output_) ? meter::append_to_csv_log(*output_, row_of(whole, usage))
                       : write_file(*output_, Json(whole).dump(2) + "\n");
    } catch (const Error& error) {
      if (!json_) note(Json(whole).dump());  // The command may have taken days.
      if (ending_.status() == 0) throw;
      note("zubda: " + printable(error.what()));
    }
  }

  MeterArguments meter_;
  meter::Work work_;
  std::optional<double> parameters_;
  std::optional<double> bits_;
  std::optional<std::string> model_;
  std::optional<Path> output_;
  bool json_ = false;
  bool quiet_ = false;
  std::vector<std::string> words_;

  std::optional<double> seconds_;
  std::string subject_;
  std::string started_;
  meter::Ending ending_;
  int status_ = 0;
};

}  // namespace

std::unique_ptr<Command> make_meter_command() { return std::make_unique<MeterCommand>(); }

}  // namespace zubda::cli
