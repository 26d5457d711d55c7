#include <thread>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/progress.h"
#include "base/resources.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/draft_arguments.h"
#include "cli/encoders/encoder_job.h"
#include "cli/generation_arguments.h"
#include "cli/model_command.h"
#include "cli/rank_report.h"
#include "server/listener.h"
#include "server/routes.h"

namespace zubda::cli {
namespace {

constexpr uint64_t kTextBodyBytes = 1'000'000;
constexpr uint64_t kPictureBodyBytes = 16'000'000;
/// Beyond one for each answer: for /health and /metrics, and clients between requests.
constexpr size_t kSpareConnections = 64;
/// A thread's stack, and what its request takes without asking.
constexpr uint64_t kConnectionBytes = 64'000 + HeapAccount::kFreeBytes;
constexpr uint64_t kLeastPoolBytes = 16'000'000;
/// Of the budget that the model leaves over, requests get half, up to this.
constexpr uint64_t kMostSparePoolBytes = 2'000'000'000;

class ServeCommand final : public ModelCommand {
 public:
  Help help() const override {
    return {"serve", "Answer OpenAI's and Anthropic's clients over HTTP",
            "zubda serve HuggingFaceTB/SmolLM2-360M-Instruct --port 8080"};
  }

  void declare(Arguments& arguments) override {
    declare_model_and_ranks(
        arguments, fmt::format("Tokens of prompt and answer. Default: {}, or the model's limit if less",
                               kDefaultContext));
    const auto word = [&](const char* flag, const char* kind, const char* help, std::string& target) {
      arguments.text(flag, kind, help, [&target](const std::string& given_word) { target = given_word; });
    };
    word("--host", "ADDRESS", "Default: 127.0.0.1, which only this machine reaches", listening_.host);
    arguments.count("--port", listening_.port, 0, 65535, "Default: 8080. 0 takes any that is free");
    word("--api-key", "KEY", "Required of clients. Default: ZUBDA_API_KEY, which other users cannot see",
         guards_.api_key);
    arguments.texts("--allow-origin", guards_.origins,
                    "A site whose pages may use the server, or *. May be repeated");
    arguments.texts("--allow-host", guards_.hosts,
                    "Another name that the server goes by, as behind a proxy. May be repeated");
    word("--name", "NAME", "What the model is called. Default: MODEL", name_);
    word("--embedder", "MODEL", "A text encoder for /v1/embeddings", embedder_);
    word("--classifier", "MODEL", "A classifier for /v1/classify", classifier_);
    arguments.count("--parallel", places_, 1, 256, "Answers written at once. Default: 16");
    arguments.count("--queue", queue_, 0, 4096, "Answers that may wait. Default: 64");
    arguments.text("--max-body", "SIZE", "Of a request. Default: 1M, or more for a long context or pictures",
                   [this](const std::string& size) {
                     listening_.most_body_bytes =
                         std::clamp<uint64_t>(parse_bytes("--max-body", size), 1, 1 << 30);
                   });
    arguments.number("--timeout", listening_.timeout_seconds, 0.1, 3600,
                     "Seconds for a client to send a request, or to take a reply. Default: 30");
    declare_generation(arguments, generation_);
    draft_.declare(arguments);
    metering_.require();
  }

 private:
  void lead() override {
    share_one_heap();
    if (const char* key = std::getenv("ZUBDA_API_KEY"); key != nullptr && !given.contains("--api-key"))
      guards_.api_key = key;
    if (given.contains("--api-key") && guards_.api_key.empty())
      fail_usage("--api-key is empty; give a key, or leave it out");
    if (name_.empty()) name_ = printable(model_.model);
    listener_ = std::make_unique<server::Listener>(listening_);
    guards_.checks_host = listener_->is_on_loopback() || !guards_.hosts.empty();
    if (!listener_->is_on_loopback() && guards_.api_key.empty())
      note("Anyone who can reach this address can use the model; set ZUBDA_API_KEY");
    listening_.most_connections = places_ + queue_ + kSpareConnections;
    const server::EnergyAccount energy(*metering_.meter(), metering_.site());
    server::Services services = {energy};
    encoders::Config::describes(*open_source(model_.locate())) ? serve_encoder(services)
                                                               : serve_language(services);
  }

  /// The least pool for requests: a body is parsed into many times its size, if it is text.
  uint64_t settle_pool_bytes(uint64_t usual_body, bool of_pictures) {
    uint64_t& body = listening_.most_body_bytes;
    if (body == 0) body = of_pictures ? std::max(usual_body, kPictureBodyBytes) : usual_body;
    return std::max(kLeastPoolBytes, body * (of_pictures ? 16 : 64) + places_ * 500'000);
  }

  /// What requests take outside the pool: their threads, and one answer that found no room there.
  uint64_t unpooled_bytes() const {
    return listening_.most_connections * kConnectionBytes + grammar::Matcher::kMostBytes;
  }

  void serve_encoder(server::Services& services) {
    refuse_flags(*this,
                 {"--embedder", "--classifier", "--draft", "--speculate", "--max-tokens", "--temperature",
                  "--top-k", "--top-p", "--min-p", "--repeat-penalty", "--seed", "--stop"},
                 kEncoders);
    EncoderJob job = EncoderJob::of(*this, model_);
    encoders::Model model = job.open();
    HeapPool heap(settle_pool_bytes(kTextBodyBytes, model.graph.takes_images()));
    job.options.other_bytes = heap.capacity() + unpooled_bytes();
    services.folders.push_back(model.config.folder);
    server::EncoderService service(name_, std::move(model), job.options, services.energy);
    services.embedder = &service;
    services.classifier = service.classifies() ? &service : nullptr;
    serve(services, heap, nullptr);
  }

  /// Adds to `bytes` what it has yet to take.
  std::unique_ptr<server::EncoderService> load_companion(const std::string& name, server::Services& services,
                                                         uint64_t& bytes) {
    if (name.empty()) return nullptr;
    encoders::Model model = EncoderJob{name, {}, {}}.open();
    has_pictures_ |= model.graph.takes_images();
    services.folders.push_back(model.config.folder);
    encoders::SessionOptions options = {model_.engine.threads, model_.engine.isa};
    const uint64_t limit = peak_resident_bytes() + encoders::Session::ample_bytes(model, options);
    if (limit + bytes > memory_budget(model_.engine.ram))
      fail("{} alone takes {}; raise --ram, or quantize it", name, format_bytes(limit));
    options.ram = limit;
    auto service =
        std::make_unique<server::EncoderService>(printable(name), std::move(model), options, services.energy);
    bytes += limit - std::min(limit, resident_bytes());
    return service;
  }

  void serve_language(server::Services& services) {
    const OpenedModel opened = open();
    Tokenizer tokenizer = Tokenizer::load(*opened.source);
    const GenerationDefaults own = GenerationDefaults::load(*opened.source, tokenizer);
    const server::CompletionRequest defaults = {api::generation_options(generation_, own),
                                                generation_.temperature.value_or(own.sampling.temperature)};
    const server::Prompter prompter(*opened.source, std::move(tokenizer), defaults, given.contains("--seed"));
    uint64_t more_bytes = 0;
    const auto embedder = load_companion(embedder_, services, more_bytes);
    const auto classifier = load_companion(classifier_, services, more_bytes);
    if (classifier && !classifier->classifies())
      fail("--classifier {} has no head that labels a whole input; give it as --embedder", classifier_);
    const uint64_t pool_bytes = settle_pool_bytes(
        std::max<uint64_t>(kTextBodyBytes, 16 * context_for(opened.config, model_.engine)), has_pictures_);

    model_.engine.sequences = model_.engine.step_rows = places_;
    model_.engine.sequences_may_shrink = true;
    model_.settle_memory(opened, more_bytes + pool_bytes + unpooled_bytes());
    model_.keep_spare_bytes();
    draft_.load(model_, opened);
    const std::unique_ptr<Engine> engine = load(opened);
    if (model_.engine.device && !model_.engine.strict)
      note("On tensor cores, an answer may depend on what else is being served; --strict prevents that");
    const MemoryPlan& plan = engine->plan();
    const uint64_t spare =
        plan.streams || plan.device ? 0 : plan.room_bytes - std::min(plan.room_bytes, plan.kv_bytes);
    HeapPool heap(pool_bytes + std::min(spare / 2, kMostSparePoolBytes));
    Scheduler scheduler(*engine, prompter.tokenizer(), places_, heap, draft_.speculator(), metering_.meter());
    server::RequestQueue queue(*engine, scheduler, places_ + queue_);
    server::LanguageService language(name_, prompter, *engine, queue, services.energy);
    services.language = &language;
    services.embedder = embedder.get();
    services.classifier = classifier.get();
    services.folders.push_back(opened.folder);
    serve(services, heap, &queue);
    note(describe(*engine) + describe_ranks(*engine));
  }

  void serve(const server::Services& services, HeapPool& heap, server::RequestQueue* queue) {
    server::Routes routes(guards_, services);
    const std::unique_ptr<server::Listener> listener = std::move(listener_);  // It must go before they do.
    catch_termination();
    listener->start(listening_, heap, [&](const server::Request& request) { return routes.handle(request); });
    const std::string& host = listening_.host;
    const std::string url = fmt::format(
        "http://{}:{}", host.find(':') != std::string::npos ? '[' + host + ']' : host, listener->port());
    try {
      model_.json ? print_json(Json::Object{{"url", url}, {"model", name_}})
                  : write_output(fmt::format("Serving {} at {}\n", name_, url));
      for (bool draining = false; !draining || listener->connections() != 0;) {
        throw_if_interrupted();
        if (!draining && asked_to_terminate()) {
          draining = true;
          listener->stop();
          note("Finishing the requests under way; a second SIGTERM ends them.");
        }
        queue != nullptr ? queue->work() : std::this_thread::sleep_for(std::chrono::milliseconds(50));
      }
    } catch (...) {
      if (queue != nullptr) queue->close("the server is stopping");
      throw;
    }
  }

  server::ListenOptions listening_;
  server::Guards guards_;
  std::string name_;
  std::string embedder_;
  std::string classifier_;
  bool has_pictures_ = false;
  size_t places_ = 16;
  size_t queue_ = 64;
  GenerateOptions generation_;
  DraftArguments draft_{true};
  std::unique_ptr<server::Listener> listener_;
};

}  // namespace

std::unique_ptr<Command> make_serve_command() { return std::make_unique<ServeCommand>(); }

}  // namespace zubda::cli
