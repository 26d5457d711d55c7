#include "quantize/inventory.h"

#include "base/error.h"
#include "base/float16.h"
#include "base/interrupt.h"
#include "base/progress.h"

namespace zubda {
namespace {

class SiteFinder {
 public:
  explicit SiteFinder(Inventory& inventory) : inventory_(inventory) {}

  void add_layer(size_t layer, const LayerWeights& weights, const Routing& routing) {
    layer_ = layer;
    const AttentionWeights& attention = weights.attention;
    const LatentWeights& latent = attention.latent;
    const bool query_is_compressed = !latent.query_down.empty();
    add(InputSite::Kind::kPlain, {{&latent.query_down.matrix, 4},
                                  {&latent.down.matrix, 8},
                                  {query_is_compressed ? nullptr : &attention.query.matrix, 0.5},
                                  {&attention.key.matrix, 1},
                                  {&attention.value.matrix, 4}});
    if (query_is_compressed) add(InputSite::Kind::kPlain, {{&attention.query.matrix, 0.5}});
    for (const Linear& head : latent.key_up) add(InputSite::Kind::kPlain, {{&head.matrix, 2}});
    for (const Linear& head : latent.value_up) add(InputSite::Kind::kPlain, {{&head.matrix, 4}});
    add(InputSite::Kind::kPlain, {{&attention.out.matrix, 1}});
    add_mlp(weights.feed_forward.dense, InputSite::Kind::kPlain, InputSite::Kind::kPlain, 1);
    for (const Mlp& expert : weights.feed_forward.experts) {
      add_mlp(expert, InputSite::Kind::kExpertInput, InputSite::Kind::kExpertInner,
              static_cast<double>(routing.experts_per_token) / static_cast<double>(routing.experts));
    }
  }

  void add_ends(const DecoderWeights& weights) {
    layer_ = weights.layers.size();
    add(InputSite::Kind::kHead, {{&weights.head.matrix, 2}});
    if (weights.embedding.number != weights.head.matrix.number)
      add(InputSite::Kind::kLookup, {{&weights.embedding, 0.2}});
    add(InputSite::Kind::kLookup, {{&weights.positions, 16}});
  }

 private:
  void add_mlp(const Mlp& mlp, InputSite::Kind input, InputSite::Kind inner, double share) {
    add(input, {{&mlp.gate.matrix, share}, {&mlp.up.matrix, share}});
    add(inner, {{&mlp.down.matrix, 1.5 * share}});
    if (!mlp.gate.empty()) inventory_.matrices[mlp.up.matrix.number].follows = true;
  }

  void add(InputSite::Kind kind, std::initializer_list<std::pair<const Matrix*, double>> members) {
    InputSite site = {kind, layer_, 0, {}};
    for (const auto& [matrix, usual_weight] : members) {
      if (matrix == nullptr || matrix->rows == 0) continue;
      site.columns = matrix->columns;
      MatrixFacts& facts = inventory_.matrices[site.matrices.emplace_back(matrix->number)];
      facts.site = inventory_.sites.size();
      facts.usual_weight = usual_weight;
    }
    if (!site.matrices.empty()) inventory_.sites.push_back(std::move(site));
  }

  Inventory& inventory_;
  size_t layer_ = 0;
};

uint64_t checked_vector_sum(const ModelTensor& vector) {
  OriginalReader reader;
  const auto bytes = vector.read(reader, 0, vector.info->bytes);
  std::vector<float> values(vector.info->elements());
  widen_to_float(vector.info->dtype, bytes, values.data());
  if (!all_finite(values))
    fail("{}: tensor {} holds NaN or an infinity; check the model's download or training",
         vector.file->path.string(), quote(vector.info->name));
  return checksum_of(bytes);
}

}  // namespace

Inventory::Inventory(const LayeredModel& model, ThreadPool& pool)
    : weight_count(model.loader().weight_count()) {
  for (const LoadedMatrix& loaded : model.loader().matrices()) matrices.push_back({loaded, std::nullopt});
  SiteFinder finder(*this);
  for (size_t layer = 0; layer < model.weights().layers.size(); ++layer)
    finder.add_layer(layer, model.weights().layers[layer], model.config().routing);
  finder.add_ends(model.weights());

  std::vector<uint64_t> checksums;
  for (const ModelTensor& vector : model.loader().vectors()) checksums.push_back(checked_vector_sum(vector));
  Progress progress("Checking matrices", matrices.size(), Progress::Unit::kItems);
  std::vector<MatrixReader> readers(pool.size());
  std::vector<VirtualMemory> rooms(pool.size());
  for (MatrixFacts& facts : matrices) {
    throw_if_interrupted();
    const MatrixView& view = facts.source.view;
    const RunLayout layout(view.tensor.info->dtype, view.rows, view.columns);
    const size_t first_checksum = checksums.size();
    checksums.resize(first_checksum + layout.runs());
    std::atomic<uint64_t> bytes = 0;
    pool.run(layout.runs(), [&](size_t run, size_t thread) {
      const auto read_rows = [&](size_t first, size_t count) {
        readers[thread].read_floats(view, first, count);
        return readers[thread].read_rows(view, first, count);
      };
      std::byte* room = rooms[thread].at_least<std::byte>(layout.max_run_bytes(run));
      const size_t length = encode_run(layout, run, *lossless_format(layout.type), read_rows, room);
      checksums[first_checksum + run] = checksum_of({room, length});
      bytes += length;
    });
    facts.exact_bytes = bytes;
    progress.advance(1);
  }
  fingerprint = fmt::format("{:016x}", checksum_of(std::as_bytes(std::span(checksums))));
}

Dense Inventory::read(size_t matrix, ThreadPool& pool) const {
  const MatrixView& view = matrices[matrix].source.view;
  Dense weights(view.rows, view.columns);
  std::vector<MatrixReader> readers(pool.size());
  pool.run(divide_up(view.rows, kPanelRows), [&](size_t panel, size_t thread) {
    const size_t count = std::min(kPanelRows, view.rows - panel * kPanelRows);
    const float* values = readers[thread].read_floats(view, panel * kPanelRows, count);
    for (size_t row = 0; row < count; ++row)
      std::copy_n(values + row * view.columns, view.columns, weights.row(panel * kPanelRows + row).begin());
  });
  return weights;
}

}  // namespace zubda
