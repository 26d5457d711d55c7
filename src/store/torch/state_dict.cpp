#include "store/torch/state_dict.h"

#include <algorithm>
#include <map>

#include "base/error.h"

namespace zubda::torch {
namespace {

using Value = Pickle::Value;
using Kind = Value::Kind;

constexpr size_t kMaxNameBytes = 512;
constexpr size_t kMaxDimensions = 16;
constexpr size_t kMaxTensors = 50'000;
/// Where training scripts keep the model, beside the optimizer and any averaged copy.
constexpr std::string_view kModelKeys[] = {"state_dict",  "model_state_dict", "model",
                                           "model_state", "module",           "net"};

DType type_named(const Value& name) {
  static const std::map<std::string_view, DType> kTypes = {
      {"torch.FloatStorage", DType::kF32},        {"torch.HalfStorage", DType::kF16},
      {"torch.BFloat16Storage", DType::kBF16},    {"torch.DoubleStorage", DType::kF64},
      {"torch.LongStorage", DType::kI64},         {"torch.IntStorage", DType::kI32},
      {"torch.ShortStorage", DType::kI16},        {"torch.CharStorage", DType::kI8},
      {"torch.ByteStorage", DType::kU8},          {"torch.BoolStorage", DType::kBool},
      {"torch.ComplexFloatStorage", DType::kC64}, {"torch.storage.UntypedStorage", DType::kU8},
      {"torch.float8_e4m3fn", DType::kF8E4M3},    {"torch.float8_e5m2", DType::kF8E5M2}};
  const auto found = kTypes.find(name.text);
  if (found == kTypes.end()) fail("it has a tensor of the type {}, which is not supported", quote(name.text));
  return found->second;
}

bool is_tensor(const Pickle& pickle, const Value& value) {
  return pickle.callee(value).starts_with("torch._utils._rebuild_");
}

bool holds_tensors(const Pickle& pickle, const Value& dict) {
  // A checkpoint may have a few beside its dicts, such as its last loss.
  size_t tensors = 0;
  const size_t members = std::min(dict.items.size() / 2, size_t{64});
  for (size_t member = 0; dict.kind == Kind::kDict && member < members; ++member)
    tensors += is_tensor(pickle, pickle.item(dict, 2 * member + 1)) ? 1 : 0;
  return 2 * tensors > members;
}

const Value& choose_dict(const Pickle& pickle) {
  const Value& root = pickle.root();
  std::map<std::string_view, const Value*> dicts;
  std::string_view object = pickle.callee(root);
  for (size_t at = 0; root.kind == Kind::kDict && at < root.items.size(); at += 2) {
    const std::string& key = pickle.item(root, at).text;
    const Value& value = pickle.item(root, at + 1);
    if (holds_tensors(pickle, value)) dicts[key] = &value;
    if (std::ranges::count(kModelKeys, key) != 0 && !is_tensor(pickle, value)) object = pickle.callee(value);
  }
  for (const std::string_view key : kModelKeys) {
    if (dicts.contains(key)) return *dicts[key];
  }
  if (!object.empty() && !is_tensor(pickle, root))
    fail("it holds an object that needs the code of {}, which is never run", quote(object));
  if (dicts.size() > 1)
    fail("it holds several sets of weights, such as {} and {}", quote(dicts.begin()->first),
         quote(dicts.rbegin()->first));
  if (dicts.empty() && !holds_tensors(pickle, root)) fail("it holds no named tensors");
  return dicts.empty() ? root : *dicts.begin()->second;
}

PickledTensor read_tensor(const Pickle& pickle, std::string name, const Value& saved) {
  const bool is_parameter = pickle.callee(saved).starts_with("torch._utils._rebuild_parameter");
  const Value& call = is_parameter ? pickle.item(pickle.item(saved, 1), 0) : saved;
  const std::string_view maker = pickle.callee(call);
  const Value& arguments = pickle.item(call, 1);
  if (!maker.starts_with("torch._utils._rebuild_tensor"))
    fail("tensor {} is made by {}, but only plain tensors are read", quote(name), quote(maker));
  std::optional<Storage> storage = Storage::of(pickle, pickle.item(arguments, 0));
  const auto size = [&](const Value& value) {
    if (value.kind != Kind::kInteger || value.integer < 0) fail("tensor {} has a damaged shape", quote(name));
    return static_cast<uint64_t>(value.integer);
  };
  const Value& shape = pickle.item(arguments, 2);
  if (!storage || shape.items.size() > kMaxDimensions || name.size() > kMaxNameBytes)
    fail("tensor {} is damaged", quote(name));
  if (maker.ends_with("_v3")) storage->type = type_named(pickle.item(arguments, 6));
  PickledTensor tensor = {name, std::move(*storage), size(pickle.item(arguments, 1)), {}, {}};
  for (size_t axis = 0; axis < shape.items.size(); ++axis) {
    tensor.shape.push_back(size(pickle.item(shape, axis)));
    tensor.strides.push_back(size(pickle.item(pickle.item(arguments, 3), axis)));
  }
  return tensor;
}

void drop_prefix(std::vector<PickledTensor>& tensors, std::string_view prefix) {
  if (!std::ranges::all_of(tensors,
                           [&](const PickledTensor& tensor) { return tensor.name.starts_with(prefix); }))
    return;
  for (PickledTensor& tensor : tensors) tensor.name.erase(0, prefix.size());
}

}  // namespace

std::optional<Storage> Storage::of(const Pickle& pickle, const Value& value) {
  // ("storage", its class, its key, its device, its length), and in old files the place of a part within it.
  const Value& id = pickle.item(value, 0);
  if (value.kind != Kind::kPersistent || pickle.item(id, 0).text != "storage") return std::nullopt;
  const std::string& key = pickle.item(id, 2).text;
  if (key.size() > kMaxNameBytes || pickle.item(id, 5).kind != Kind::kOther)
    fail("it has a storage of an unknown form");
  return Storage{key, type_named(pickle.item(id, 1))};
}

std::vector<PickledTensor> find_state_dict(const Pickle& pickle) {
  const Value& dict = choose_dict(pickle);
  if (dict.items.size() / 2 > kMaxTensors) fail("it has more than {} tensors", kMaxTensors);
  std::vector<PickledTensor> tensors;
  for (size_t at = 0; at < dict.items.size(); at += 2) {
    if (const Value& value = pickle.item(dict, at + 1); is_tensor(pickle, value))
      tensors.push_back(read_tensor(pickle, pickle.item(dict, at).text, value));
  }
  bool is_of_lightning = false;
  for (size_t at = 0; at < pickle.root().items.size(); at += 2)
    is_of_lightning |= pickle.item(pickle.root(), at).text == "pytorch-lightning_version";
  if (is_of_lightning) drop_prefix(tensors, "model.");
  // Those of DataParallel and torch.compile, in either order.
  for (const std::string_view prefix : {"module.", "_orig_mod.", "module."}) drop_prefix(tensors, prefix);
  return tensors;
}

}  // namespace zubda::torch
