#include "zubda/files.h"

#include <algorithm>

#include "api/model_files.h"
#include "api/option_values.h"
#include "api/quantizing.h"
#include "api/survey_report.h"
#include "base/interrupt.h"
#include "base/thread_pool.h"
#include "store/packed/model_tensors.h"
#include "store/resolve_model.h"

namespace zubda {
namespace {

WriteOptions write_options(const Destination& destination) {
  api::check_range("--threads", destination.threads, 1, kMaxThreads);
  return {destination.folder, destination.force, destination.threads.value_or(0)};
}

}  // namespace

std::string inspect(const std::string& model, bool list_tensors) {
  return api::with_own_errors([&] {
    const OriginalFiles source = api::open_files(model);
    api::refuse_quantized(source, model);
    return api::survey_json(Survey::take(source, 0), {list_tensors, {}}).dump();
  });
}

std::string pack(const std::string& model, const Destination& destination, bool archive) {
  return api::with_own_errors([&] {
    return api::pack_json(api::pack_with_notes(model, archive, write_options(destination)), archive).dump();
  });
}

std::string unpack(const std::string& model, const Destination& destination, bool accept_changes) {
  return api::with_own_errors([&] {
    return api::unpack_json(api::unpack_with_notes(model, write_options(destination), accept_changes)).dump();
  });
}

std::string quantize(const std::string& model, const Destination& destination, const QuantizeGoal& goal) {
  return api::with_own_errors([&] {
    const api::Quantized result = api::quantize_any(model, write_options(destination), goal);
    result.require_met();
    return result.report.dump();
  });
}

struct TensorReader::State {
  ModelTensors stored;
  std::vector<Tensor> listed;
};

TensorReader::TensorReader(const std::string& model) {
  State state = {
      api::with_own_errors([&] { return ModelTensors::open(resolve_model(model, ModelParts::kAll)); }), {}};
  if (state.stored.quantized())
    fail("{} is quantized, so it has no original tensors; give the original model", model);
  for (const OriginalFile& file : state.stored.files()) {
    for (const TensorInfo& info : file.tensors) {
      const std::optional<ModelTensor> used = state.stored.find(info.name);
      if (used && used->info == &info)
        state.listed.push_back({info.name, std::string(dtype_name(info.dtype)), info.shape, info.bytes});
    }
  }
  state_ = std::make_shared<const State>(std::move(state));
}

const std::vector<TensorReader::Tensor>& TensorReader::tensors() const { return state_->listed; }

void TensorReader::read(const std::string& name, std::span<std::byte> out) const {
  constexpr size_t kPieceBytes = 4 << 20;
  const std::optional<ModelTensor> tensor = state_->stored.find(name);
  if (!tensor) fail_usage("{} has no tensor {}", state_->stored.path().string(), quote(name));
  if (out.size() != tensor->info->bytes)
    fail_usage("tensor {} has {} bytes, but the room for it has {}", quote(name), tensor->info->bytes,
               out.size());
  OriginalReader reader;
  for (size_t done = 0; done < out.size(); done += kPieceBytes) {
    throw_if_interrupted();
    std::ranges::copy(tensor->read(reader, done, std::min(kPieceBytes, out.size() - done)), &out[done]);
  }
}

}  // namespace zubda
