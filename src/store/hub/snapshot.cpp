#include "store/hub/snapshot.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/progress.h"
#include "base/units.h"
#include "store/gguf/projectors.h"
#include "store/gguf/source.h"
#include "store/gguf/text_files.h"
#include "store/hub/download.h"
#include "store/hub/needed_files.h"
#include "store/hub/retry.h"
#include "store/output/file_tree.h"
#include "store/torch/pytorch_files.h"
#include "store/weight_files.h"

namespace zubda::hub {
namespace {

constexpr uint64_t kAnnouncedBytes = 10'000'000;

/// Adds what one commit's snapshot lacks.
class SnapshotFiller {
 public:
  SnapshotFiller(Repository& repository, const ModelCache& cache, const ModelName& name,
                 const std::string& commit)
      : repository_(repository), cache_(cache), name_(name), model_(name.repository), commit_(commit) {}

  /// Gives what to open.
  Path fill(ModelParts parts, const EarlyCheck& check, PartialSnapshot* partial) {
    load_listing();
    const std::vector<std::string> names = listing_.top_level_names();
    if (parts == ModelParts::kAdapter && name_.tag.empty() && listing_.contains(kAdapterWeights) &&
        listing_.contains(kAdapterConfig)) {
      add({kAdapterConfig, kAdapterWeights});
      return cache_.snapshot(commit_);
    }
    if (const GgufChoices choices = list_gguf_choices(listing_);
        wants_gguf(choices, names, name_.tag, parts)) {
      const GgufModel* model = choices.find(name_.tag);
      if (partial != nullptr && partial->is_preview) {
        partial->gguf_choices.assign(choices.models().begin(), choices.models().end());
        const auto smallest = std::ranges::find_if(choices.models(), &GgufModel::is_whole);
        if (model == nullptr && name_.tag.empty() && smallest != choices.models().end()) model = &*smallest;
        if (model != nullptr && !has_all(model->files)) return preview_gguf(model->files, *partial);
      }
      if (model != nullptr) return fill_gguf(model->files, parts, check);
      const bool may_be_old = !name_.revision_given && cache_.read_ref(name_.revision);
      choices.refuse(name_.tag, model_, may_be_old ? ", or add @main to look for newer files" : "");
    }
    if (parts == ModelParts::kAdapter)
      fail("{} lacks {} or {}; give --lora an adapter", model_, kAdapterConfig, kAdapterWeights);
    std::vector<std::string> files = choose_support_files(names);
    if (parts == ModelParts::kAll) {
      std::vector<std::string> weights = weight_files(names);
      if (check) {
        add(files);
        check_early([&] { check(*open_source(without_gguf(cache_.snapshot(commit_)))); });
      }
      if (partial != nullptr && !(partial->is_preview && choose_weight_files(names, model_).empty()))
        leave_missing(names, weights, *partial);
      files.insert(files.end(), weights.begin(), weights.end());
    }
    if (files.empty() && parts != ModelParts::kAll)
      fail("{} has no config or tokenizer files at its top level; give another model", model_);
    add(files);
    return parts == ModelParts::kAll ? cache_.snapshot(commit_) : without_gguf(cache_.snapshot(commit_));
  }

  std::optional<Path> add_projector(const Path& model) {
    load_listing();
    const std::optional<std::string> file = gguf::choose_projector(listing_.names(), model);
    if (!file) return std::nullopt;
    add({*file});
    return cache_.snapshot(commit_) / *file;
  }

  void add_card() {
    load_listing();
    if (listing_.contains(kModelCard)) add({kModelCard});
  }

 private:
  void load_listing() {
    if (std::optional<Listing> stored = cache_.read_listing(commit_)) {
      listing_ = *std::move(stored);
    } else {
      listing_ = repository_.list(commit_);
      record_listing();  // First, so that a snapshot cut short is seen to be short.
    }
  }

  /// Takes the shards that would have to be downloaded out of `weights`.
  void leave_missing(std::span<const std::string> names, std::vector<std::string>& weights,
                     PartialSnapshot& partial) {
    const Path folder = cache_.snapshot(commit_);
    const std::vector<std::string> all = weights;
    const auto is_missing = [&](const std::string& file) {
      return !partial.wanted.contains(file) && !is_cached(folder, file, listing_) &&
             !cache_.has_blob(blob_of(file));
    };
    if (std::erase_if(weights, is_missing) == 0) return;
    if (choose_weight_files(names, model_).empty())
      fail(
          "{} has only PyTorch weights, which cannot be packed or read shard by shard; to quantize it, run "
          "it once first, which downloads it",
          model_);
    make_folders(folder);
    const std::string index = choose_weight_files(names, model_).index;
    std::tie(partial.folder, partial.commit, partial.index) =
        std::tuple(folder, commit_, index.empty() ? Path() : folder / index);
    for (const std::string& file : all) partial.shards[file] = blob_of(file);
  }

  bool has_all(const std::vector<std::string>& files) {
    return std::ranges::all_of(files,
                               [&](const std::string& file) { return cache_.has_blob(blob_of(file)); });
  }

  Path preview_gguf(const std::vector<std::string>& files, PartialSnapshot& partial) {
    partial.folder = cache_.snapshot(commit_);
    for (const std::string& file : files) {
      partial.shards[file] = blob_of(file);
      partial.gguf_headers.push_back(read_header(file));
    }
    return partial.folder / files[0];
  }

  Path fill_gguf(const std::vector<std::string>& files, ModelParts parts, const EarlyCheck& check) {
    if (!has_all(files)) {
      if (parts == ModelParts::kTokenizer) return extract_text_files(files[0]);
      std::vector<gguf::Header> headers;
      headers.reserve(files.size());
      for (const std::string& file : files) headers.push_back(read_header(file));
      if (parts == ModelParts::kAdapter && !headers[0]["adapter.type"].present())
        fail("{} is not an adapter, so it was not downloaded; give a whole model as MODEL",
             headers[0].source());
      if (check) check_early([&] { check(*gguf::source_of_headers(std::move(headers))); });
    }
    add(files);
    return cache_.snapshot(commit_) / files[0];
  }

  gguf::Header read_header(const std::string& file) {
    const auto read = [&](uint64_t offset, std::span<std::byte> out) {
      repository_.read(commit_, file, offset, out);
    };
    return {read, blob_of(file).bytes, printable(model_ + "/" + file)};
  }

  Path extract_text_files(const std::string& file) {
    Path folder = cache_.tokenizer_folder(commit_, file);
    const gguf::Header header = read_header(file);
    if (!gguf::has_text_file(header, "tokenizer.json"))
      fail("{} holds no tokenizer; give another model", header.source());
    // tokenizer.json is the first of them, and its presence says that the folder is whole.
    std::vector<std::string> names = gguf::text_file_names(header);
    std::ranges::reverse(names);
    for (const std::string& name : names)
      write_whole(folder / name, gguf::text_file(header, name).value_or(""));
    return folder;
  }

  Blob blob_of(const std::string& file) {
    if (const std::optional<Blob> listed = listing_.blob(file)) return *listed;
    if (!described_.contains(file)) described_[file] = repository_.describe(commit_, file);
    return described_[file];
  }

  void add(const std::vector<std::string>& files) {
    download(files);
    for (const auto& [file, blob] : fetched_) cache_.link(commit_, file, blob);
  }

  void check_early(FunctionRef<void()> check) const try { check(); } catch (const Interrupted&) {
    throw;
  } catch (const Error& error) {
    fail("{} cannot be run, so its weights were not downloaded: {}", model_, error.what());
  }

  std::vector<std::string> weight_files(std::span<const std::string> names) {
    WeightFiles weights = choose_weight_files(names, model_);
    if (weights.empty()) weights = torch::choose_transformers_files(names);
    if (weights.empty()) fail_without_weights(names, model_);
    if (weights.index.empty()) {
      if (weights.files.size() == 1 || weights.numbered) return weights.files;
      fail("{} has {} safetensors files and no index to choose among them; download one and give its path",
           model_, weights.files.size());
    }
    download({weights.index});
    const auto fetched = fetched_.find(weights.index);
    const Path index = fetched == fetched_.end() ? cache_.snapshot(commit_) / weights.index
                                                 : cache_.blob_path(fetched->second);
    std::vector<std::string> shards = ShardIndex::load(index).shards;
    for (const std::string& shard : shards) {
      if (listing_.contains(shard)) continue;
      fail("{} of {} lists the shard {}, which the repository lacks; try another revision", weights.index,
           model_, quote(shard));
    }
    return shards;
  }

  void download(const std::vector<std::string>& files) {
    std::vector<std::pair<std::string, Blob>> wanted;
    uint64_t bytes = 0;
    for (const std::string& file : files) {
      if (is_cached(cache_.snapshot(commit_), file, listing_)) continue;
      const Blob blob = blob_of(file);
      fetched_[file] = blob;
      if (cache_.has_blob(blob)) continue;
      wanted.emplace_back(file, blob);
      bytes += blob.bytes - std::min(blob.bytes, size_if_present(cache_.partial_path(blob)).value_or(0));
    }
    if (wanted.empty()) return;
    cache_.require_space(bytes);
    if (bytes >= kAnnouncedBytes) note("downloading {} of {}", format_bytes(bytes), model_);
    for (const auto& [file, blob] : wanted) download_blob(repository_, cache_, commit_, file, blob);
  }

  /// A read-only cache may turn out to hold all that is needed, so a failure here is only noted.
  void record_listing() const try {
    if (listing_.is_exact()) return cache_.write_listing(commit_, listing_);
    for (const char* file : kDecisiveFiles) {
      if (!listing_.contains(file)) cache_.mark_absent(commit_, file);
    }
  } catch (const Error& error) {
    note(error.what());
  }

  Repository& repository_;
  const ModelCache& cache_;
  const ModelName& name_;
  const std::string& model_;
  const std::string& commit_;
  Listing listing_;
  std::map<std::string, Blob> described_;  ///< Where the listing says too little.
  std::map<std::string, Blob> fetched_;    ///< In the blobs, and still to be linked.
};

/// Empty if the cache has not seen the revision.
std::string known_commit(const ModelCache& cache, const ModelName& name) {
  return is_git_hash(name.revision) ? name.revision : cache.read_ref(name.revision).value_or("");
}

void note_stand_in(std::string_view reason, const ModelName& name, const std::string& commit,
                   const SnapshotState& state) {
  note("{}; using the cached copy of {} (commit {}){}", reason, name.repository, commit.substr(0, 7),
       state.is_complete() ? "" : ", which may lack " + state.uncertain);
}

}  // namespace

Path obtain_snapshot(const ModelName& name, ModelParts parts, const EarlyCheck& check,
                     PartialSnapshot* partial, size_t connections) {
  Settings settings;
  settings.connections = connections;
  const ModelCache cache(settings.cache, name.repository);
  const bool refresh = name.revision_given && !is_git_hash(name.revision) && !settings.offline;
  const std::string known = known_commit(cache, name);
  const auto examine = [&] {
    return known.empty() ? SnapshotState{"this model", {}} : examine_snapshot(cache, known, name.tag, parts);
  };
  SnapshotState state = examine();
  if (state.is_complete() && !refresh) return state.path;

  if (settings.offline) {
    if (!state.is_usable()) {
      fail("{}{} is not a local path, and the cache {} lacks {}; unset HF_HUB_OFFLINE to download it",
           name.repository, name.revision_given ? "@" + name.revision : "",
           printable(settings.cache.string()), state.missing);
    }
    note_stand_in("HF_HUB_OFFLINE is set", name, known, state);
    return state.path;
  }

  try {
    Repository repository(settings, name);
    if (state.is_usable()) repository.try_only_once();
    // A partly cached commit is finished, not replaced, so that its tokenizer and weights belong together.
    const std::string commit = known.empty() || refresh ? repository.resolve_revision() : known;
    if (commit != known || !state.is_complete()) {
      state.path = SnapshotFiller(repository, cache, name, commit).fill(parts, check, partial);
    }
    // Last, so that a refresh which fails, or brings no weights, leaves the old copy in use.
    if (partial == nullptr || partial->shards.empty() || !state.is_usable())
      cache.write_ref(name.revision, commit);
    return state.path;
  } catch (const Unreachable& error) {
    if (partial != nullptr) *partial = {};
    state = examine();  // A listing may have arrived, and turned a doubt into a missing file.
    if (!state.is_usable()) {
      fail("cannot download {}: {}; check the network and run again to resume", name.repository,
           error.what());
    }
    note_stand_in(error.what(), name, known, state);
    return state.path;
  }
}

std::optional<Path> obtain_projector(const ModelName& name, const Path& model, size_t connections) {
  Settings settings;
  settings.connections = connections;
  const ModelCache cache(settings.cache, name.repository);
  const std::string commit = known_commit(cache, name);
  if (commit.empty()) return std::nullopt;
  std::optional<Path> cached = gguf::find_projector_beside(cache.snapshot(commit) / model.filename());
  if (cached || settings.offline) return cached;
  Repository repository(settings, name);
  repository.try_only_once();
  return SnapshotFiller(repository, cache, name, commit).add_projector(model);
}

void obtain_card(const ModelName& name) try {
  const Settings settings;
  const ModelCache cache(settings.cache, name.repository);
  const std::string commit = known_commit(cache, name);
  if (settings.offline || commit.empty() || size_if_present(cache.snapshot(commit) / kModelCard)) return;
  Repository repository(settings, name);
  repository.try_only_once();
  SnapshotFiller(repository, cache, name, commit).add_card();
} catch (const Interrupted&) {
  throw;
} catch (const Error& error) {
  note("{} of {}, which names its licence, was not downloaded: {}", kModelCard, name.repository,
       error.what());
}

}  // namespace zubda::hub
