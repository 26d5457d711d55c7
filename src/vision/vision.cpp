#include "vision/vision.h"

#include <fmt/ranges.h>

#include "backend/cpu/cpu_backend.h"
#include "base/error.h"
#include "base/resources.h"
#include "store/digest.h"
#include "store/gguf/header.h"
#include "text/tokenizer/tokenizer.h"
#include "vision/tower_pass.h"

namespace zubda::vision {

struct Vision::Tower {
  TowerConfig config;
  ModelTensors tensors;
  std::optional<QuantizationConfig> quantization;
  std::string name;
  std::string model_name;
  std::string version = {};  ///< Of all that its results depend on, but the picture.
};

namespace {

/// It keeps only the file. Most pictures of a chat are never scaled again, since the KV cache has them.
class TiledPicture final : public Picture {
 public:
  TiledPicture(std::shared_ptr<const Vision::Tower> tower, const images::Image& image)
      : tower_(std::move(tower)),
        size_{image.upright().width, image.upright().height},
        decoding_bytes_(image.decoding_bytes),
        cutting_(plan_cutting(tower_->config.tiling, size_)) {
    const TowerConfig& config = tower_->config;
    const Size tile = cutting_.steps.back();
    const bool by_axis = config.positions == TowerConfig::Positions::kByAxis ||
                         config.positions == TowerConfig::Positions::kByPlace;
    if (by_axis && std::max(tile.width, tile.height) / config.patch > config.position_rows / 2)
      fail("it is too long and narrow for this model; crop it");
    tile_lines = tile.height / config.tiling.unit;
    tile_columns = tile.width / config.tiling.unit;
    placeholder = config.placeholder;
    for (size_t line = 0; line < cutting_.lines; ++line) {
      for (size_t column = 0; column < cutting_.columns; ++column)
        texts.push_back(fmt::format("{}{}<row_{}_col_{}>", column == 0 && line != 0 ? "\n" : "",
                                    config.opening, line + 1, column + 1));
    }
    const bool names_whole = config.tiling.rule == Tiling::Rule::kSquares;
    texts.push_back((texts.empty() ? config.margin : "\n\n") + config.opening +
                    (names_whole ? "<global-img>" : ""));
    texts.push_back(config.closing + config.margin);
  }

  Bytes working_bytes(Backend& backend, ThreadPool& pool) const override {
    // On the CPU, since a device's memory is not taken for a count.
    const std::unique_ptr<Backend> cpu = make_cpu_backend(cpu::choose_instruction_set("auto"), pool);
    TowerWeights weights(tower_->config, tower_->tensors, tower_->quantization, *cpu, pool.size());
    Arena counter;
    const TowerPass pass(tower_->config, weights, *cpu, counter, cutting_.steps.back(), tiles());
    const auto with_pixels = [&](uint64_t running) {
      return cutting_.bytes(size_) + std::max(decoding_bytes_, pass.host_bytes() + running);
    };
    if (const auto* device = dynamic_cast<gpu::GpuBackend*>(&backend)) {
      const auto [stage, loading] = weights.most_device_bytes(pool.size());
      return {with_pixels(loading),
              counter.taken_bytes() + stage +
                  gpu::ScratchLayout(pass.workload(), device->has_tensor_cores()).total};
    }
    return {with_pixels(VirtualMemory::footprint(counter.taken_bytes()) +
                        cpu->scratch_bytes(pass.workload()) + weights.most_bytes(pool.size())),
            0};
  }

  void encode(Backend& backend, ThreadPool& pool, float* out) const override {
    const TowerConfig& config = tower_->config;
    const Tiles pixels = cut(images::Image::decode(file, UINT64_MAX, images::Alpha::kOnWhite).upright(),
                             cutting_, config.tiling.filter);
    release_freed_memory();
    TowerWeights weights(config, tower_->tensors, tower_->quantization, backend, pool.size());
    Arena counter;
    const TowerPass counted(config, weights, backend, counter, cutting_.steps.back(), tiles());
    std::optional<gpu::GpuBackend::Guest> guest;
    if (auto* device = dynamic_cast<gpu::GpuBackend*>(&backend)) guest.emplace(*device, counted.workload());
    Arena arena(backend, counter.taken_bytes());
    TowerPass(config, weights, backend, arena, cutting_.steps.back(), tiles()).run(pixels.views, pool, out);
  }

 private:
  std::shared_ptr<const Vision::Tower> tower_;
  Size size_;
  uint64_t decoding_bytes_;
  Cutting cutting_;
};

Vision::Tower open_tower(const ModelSource& model, const std::optional<Path>& projector) {
  if (projector && gguf::is_gguf_file(*projector)) {
    const ModelTensors tensors = ModelTensors::open(*projector);
    return {read_projector(tensors), tensors, std::nullopt, printable(projector->string()), model.name()};
  }
  const std::unique_ptr<const ModelSource> other = projector ? open_source(*projector) : nullptr;
  const ModelSource& holder = other ? *other : model;
  if (std::optional<TowerConfig> config = read_checkpoint_tower(holder))
    return {*std::move(config), holder.tensors(), QuantizationConfig::load(holder), holder.name(),
            model.name()};
  if (other)
    fail("--projector {} has no vision tower that Zubda can run; give a GGUF file with mmproj in its name",
         holder.name());
  fail("{} reads only text{}; SmolVLM, Qwen3.5, Gemma 3 and Gemma 4 read pictures", model.name(),
       model.gguf_header() != nullptr ? ", unless its mmproj file is beside it or given as --projector"
       : model.config()["vision_config"].present() ? " here, since its kind of vision tower is not supported"
                                                   : "");
}

}  // namespace

Vision::Vision(const ModelSource& model, const std::optional<Path>& projector,
               std::optional<size_t> most_tokens) {
  Tower tower = open_tower(model, projector);
  TowerConfig& config = tower.config;
  config.check(tower.name);
  const std::string type = model.config()["model_type"].string_or("");
  const size_t hidden = DecoderConfig::load(model).hidden;
  if (config.out_width != hidden ||
      std::ranges::none_of(config.model_types, [&](const std::string& own) { return type.starts_with(own); }))
    fail(
        "{} is the projector of another model: it is for {} of width {}, and {} is {} of width {}; give "
        "this model's own as --projector",
        tower.name, config.family, config.out_width, model.name(), printable(type), hidden);
  if (most_tokens && !config.tiling.limit_tokens(*most_tokens))
    fail_usage("--image-tokens must be at least {} for this model", config.tiling.fewest_tokens());
  tower.version = fmt::format("{} {} {} {} {}", tower.tensors.opened_version(), fmt::join(config.mean, " "),
                              fmt::join(config.deviation, " "), static_cast<int>(config.tiling.filter),
                              config.tiling.longest);
  ThreadPool alone(1);
  const std::unique_ptr<Backend> backend = make_cpu_backend(cpu::choose_instruction_set("auto"), alone);
  const TowerWeights checked(config, tower.tensors, tower.quantization, *backend, 1);
  tower_ = std::make_shared<const Tower>(std::move(tower));
}

void Vision::check(const Tokenizer& tokenizer) const {
  for (const std::string& token : {tower_->config.opening, tower_->config.closing}) {
    if (!tokenizer.find(token))
      fail("{} is the projector of another model: the tokenizer of {} lacks {}, which marks pictures for {}",
           tower_->name, tower_->model_name, token, tower_->config.family);
  }
}

std::shared_ptr<const Picture> Vision::read(std::string name, std::string file, uint64_t memory_bytes) const {
  std::shared_ptr<TiledPicture> picture;
  try {
    picture = std::make_shared<TiledPicture>(
        tower_, images::Image::decode(file, memory_bytes, images::Alpha::kOnWhite));
  } catch (const Interrupted&) {
    throw;
  } catch (const Error& error) {
    fail("{}: {}", name, error.what());
  }
  Digest digest = Digest::sha256();
  digest.update(fmt::format("{} {} {} {}\n", tower_->version, picture->tiles(), picture->tile_lines,
                            picture->tile_columns));
  digest.update(file);
  picture->digest = digest.hex();
  picture->name = std::move(name);
  picture->file = std::move(file);
  return picture;
}

}  // namespace zubda::vision
