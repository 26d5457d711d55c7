#include "store/scaled/scaled_tensor.h"

#include <cmath>

#include "base/checksum.h"
#include "base/error.h"

namespace zubda {
namespace {

using Shape = std::vector<uint64_t>;

/// "a.b." for "a.b.weight"
std::string module_of(const std::string& name) {
  return name.ends_with(".weight") ? name.substr(0, name.rfind('.') + 1) : name + ".";
}

/// Empty if the groups follow each other.
std::vector<uint32_t> read_groups(const ScaledTensor& tensor, OriginalReader& reader) {
  if (!tensor.groups) return {};
  const ScaledForm& form = tensor.form;
  std::vector<uint32_t> groups(form.columns);
  std::memcpy(groups.data(), tensor.groups->read(reader, 0, 4 * form.columns).data(), 4 * form.columns);
  // compressed-tensors writes -1 where it has no order.
  if (std::ranges::all_of(groups, [](uint32_t group) { return group == UINT32_MAX; })) return {};
  if (std::ranges::max(groups) >= form.groups())
    tensor.refuse_values("a g_idx that names a group without a scale");
  for (uint32_t column = 0, size = form.group_columns; column < groups.size(); ++column) {
    if (groups[column] != column / size) return groups;
  }
  return {};
}

uint64_t checksum_of_order(const RowJoiner& joiner) {
  return joiner.order().empty() ? 0 : checksum_of(std::as_bytes(std::span(joiner.order())));
}

/// Tells a weight's form from the names, types and shapes of its tensors.
class PartFinder {
 public:
  PartFinder(const ModelTensors& tensors, const QuantizationConfig& config, const std::string& name,
             const Shape& shape, std::unordered_set<std::string_view>& used)
      : tensors_(tensors),
        config_(config),
        name_(name),
        module_(module_of(name)),
        stack_(shape.begin(), shape.end() - 2),
        used_(used) {
    found_.count = stack_.empty() ? 1 : stack_[0];
    found_.rows = shape[stack_.size()];
    found_.form.columns = shape.back();
  }

  ScaledTensor find(const ModelTensor& codes) {
    found_.codes = *take(codes.info->name);
    codes.info->name.ends_with(".qweight") ? find_by_column() : find_by_row();
    if (found_.groups) expect(*found_.groups, {DType::kI32}, {found_.form.columns});
    found_.form.symmetric = config_.symmetric || !found_.zero_points;
    return found_;
  }

 private:
  std::optional<ModelTensor> take(const std::string& name) {
    const std::optional<ModelTensor> tensor = tensors_.find(name);
    if (tensor) used_.insert(tensor->info->name);
    return tensor;
  }

  /// The first that there is.
  ModelTensor require(std::initializer_list<std::string> names) {
    for (const std::string& name : names) {
      if (const std::optional<ModelTensor> tensor = take(name)) return *tensor;
    }
    fail("{} has no tensor {}, which the {} codes of {} need; download the model again",
         tensors_.path().string(), quote(*names.begin()), dtype_name(found_.codes.info->dtype), quote(name_));
  }

  [[noreturn]] void refuse(const ModelTensor& tensor) const {
    fail(
        "{}: tensor {} is {} {}, which does not fit a matrix of [{}, {}] under the {} quantization in "
        "config.json; check that both are of the same model",
        tensor.file->path.string(), quote(tensor.info->name), dtype_name(tensor.info->dtype),
        format_shape(tensor.info->shape), found_.rows, found_.form.columns, config_.name);
  }

  void expect_type(const ModelTensor& tensor, std::initializer_list<DType> types) const {
    if (std::ranges::count(types, tensor.info->dtype) == 0) refuse(tensor);
  }

  bool has_shape(const ModelTensor& tensor, Shape shape) const {
    shape.insert(shape.begin(), stack_.begin(), stack_.end());
    return tensor.info->shape == shape;
  }

  void expect(const ModelTensor& tensor, std::initializer_list<DType> types, const Shape& shape) const {
    expect_type(tensor, types);
    if (!has_shape(tensor, shape)) refuse(tensor);
  }

  uint64_t words(size_t codes) const { return divide_up(codes * code_bits(found_.form.code), 32); }

  /// The one tile that gives the scales their shape.
  void choose_tile(std::vector<QuantizationConfig::Tile> tiles, const auto& fits) {
    const size_t columns = found_.form.columns;
    for (auto& tile : tiles) tile = {std::min(tile.rows, found_.rows), std::min(tile.columns, columns)};
    std::erase_if(tiles, [&](auto tile) {
      return !fits(divide_up(found_.rows, tile.rows), divide_up(columns, tile.columns));
    });
    if (tiles.empty() || std::ranges::count(tiles, tiles[0]) != std::ssize(tiles)) refuse(found_.scales);
    found_.tile_rows = tiles[0].rows;
    found_.form.group_columns = tiles[0].columns;
  }

  std::vector<QuantizationConfig::Tile> usual_tiles() const {
    std::vector<QuantizationConfig::Tile> tiles = config_.tiles;
    tiles.insert(tiles.end(), {{1, SIZE_MAX}, {SIZE_MAX, SIZE_MAX}});
    return tiles;
  }

  void find_by_column() {
    using enum QuantizationConfig::Method;
    ScaledForm& form = found_.form;
    if (!stack_.empty() || (config_.method != kGptq && config_.method != kAwq)) refuse(found_.codes);
    const bool awq = config_.method == kAwq;
    found_.packing = awq ? CodePacking::kAwq : CodePacking::kGptq;
    const auto packed = [&] {
      return awq ? Shape{form.columns, words(found_.rows)} : Shape{words(form.columns), found_.rows};
    };
    form.code = Code::kUint4;
    if (!awq && !has_shape(found_.codes, packed())) form.code = Code::kUint8;
    expect(found_.codes, {DType::kI32}, packed());

    found_.scales = require({module_ + "scales"});
    expect_type(found_.scales, {DType::kF16, DType::kBF16, DType::kF32});
    form.scale_type = found_.scales.info->dtype;
    choose_tile(usual_tiles(), [&](size_t rows, size_t groups) {
      return rows == found_.rows && has_shape(found_.scales, {groups, rows});
    });
    found_.zero_points = require({module_ + "qzeros"});
    expect(*found_.zero_points, {DType::kI32}, {form.groups(), words(found_.rows)});
    found_.zero_point_offset = config_.zero_point_offset;
    if (!awq) found_.groups = take(module_ + "g_idx");
  }

  void find_row_codes() {
    ScaledForm& form = found_.form;
    const ModelTensor& codes = found_.codes;
    Shape shape = {found_.rows, form.columns};
    switch (codes.info->dtype) {
      case DType::kF8E4M3: form.code = Code::kE4M3; break;
      case DType::kI8: form.code = Code::kInt8; break;
      case DType::kU8:
        form.code = Code::kE2M1;
        shape[1] = divide_up(form.columns, 2);
        if (codes.info->name.ends_with("_blocks") && form.columns % 32 == 0)
          shape = {found_.rows, form.columns / 32, 16};
        break;
      case DType::kI32:
        form.code = Code::kUint4;
        if (!has_shape(codes, {found_.rows, words(form.columns)})) form.code = Code::kUint8;
        shape[1] = words(form.columns);
        break;
      default:
        fail("{}: tensor {} is {}, which is not supported; use a model in F8_E4M3, or its original weights",
             codes.file->path.string(), quote(codes.info->name), dtype_name(codes.info->dtype));
    }
    if (!has_shape(codes, shape) ||
        (is_integer() && config_.method != QuantizationConfig::Method::kCompressedTensors))
      refuse(codes);
  }

  bool is_integer() const { return found_.form.code != Code::kE4M3 && found_.form.code != Code::kE2M1; }

  void find_by_row() {
    find_row_codes();
    ScaledForm& form = found_.form;
    found_.scales = require({name_ + "_scale", name_ + "_scale_inv", name_ + "_scales"});
    const TensorInfo& scales = *found_.scales.info;
    form.scale_type = scales.dtype == DType::kU8 ? DType::kF8E8M0 : scales.dtype;
    std::vector<QuantizationConfig::Tile> tiles = usual_tiles();
    if (form.code == Code::kE2M1) {
      expect_type(found_.scales, {DType::kF8E4M3, DType::kF8E8M0, DType::kU8});
      tiles = {{1, form.scale_type == DType::kF8E4M3 ? 16U : 32U}};
    } else if (is_integer() || form.scale_type != DType::kF8E8M0) {
      expect_type(found_.scales, {DType::kF16, DType::kBF16, DType::kF32});
    }
    choose_tile(tiles, [&](size_t rows, size_t groups) {
      return has_shape(found_.scales, {rows, groups}) || has_shape(found_.scales, {rows, 1, groups, 1}) ||
             (groups == 1 && has_shape(found_.scales, {rows})) ||
             (rows * groups == 1 && has_shape(found_.scales, {}));
    });

    if (form.scale_type == DType::kF8E4M3) {
      const bool divides = config_.method == QuantizationConfig::Method::kCompressedTensors;
      found_.global_scale = require({name_ + (divides ? "_global_scale" : "_scale_2")});
      expect_type(*found_.global_scale, {DType::kF32});
      if (found_.global_scale->info->elements() != found_.count) refuse(*found_.global_scale);
    }
    if (form.code != Code::kE4M3 && stack_.empty()) found_.groups = take(name_ + "_g_idx");
    if (is_integer()) find_row_zero_points();
    // It repeats what the other shapes have shown.
    take(name_ + "_shape");
  }

  void find_row_zero_points() {
    const std::string name = name_ + "_zero_point";
    found_.zero_points = config_.zero_points_optional ? take(name) : require({name});
    if (!found_.zero_points) return;
    const TensorInfo& info = *found_.zero_points->info;
    if (info.dtype == DType::kI8 && info.shape == found_.scales.info->shape) return;
    if (found_.tile_rows != 1) refuse(*found_.zero_points);
    expect(*found_.zero_points, {DType::kI32}, {words(found_.rows), found_.form.groups()});
  }

  const ModelTensors& tensors_;
  const QuantizationConfig& config_;
  const std::string& name_;
  std::string module_;
  Shape stack_;  ///< Empty, or its count.
  std::unordered_set<std::string_view>& used_;
  ScaledTensor found_;
};

}  // namespace

std::optional<ModelTensor> ScaledTensor::codes_of(const ModelTensors& tensors, const std::string& name) {
  if (const std::optional<ModelTensor> tensor = tensors.find(name))
    return plain_format(tensor->info->dtype) == nullptr ? tensor : std::nullopt;
  for (const std::string& packed : {name + "_packed", name + "_blocks", module_of(name) + "qweight"}) {
    if (const std::optional<ModelTensor> tensor = tensors.find(packed)) return tensor;
  }
  return std::nullopt;
}

std::shared_ptr<const ScaledTensor> ScaledTensor::find(const ModelTensors& tensors,
                                                       const QuantizationConfig& config,
                                                       const std::string& name, const Shape& shape,
                                                       OriginalReader& reader,
                                                       std::unordered_set<std::string_view>& used) {
  const std::optional<ModelTensor> codes = codes_of(tensors, name);
  if (!codes) return nullptr;
  ScaledTensor found = PartFinder(tensors, config, name, shape, used).find(*codes);
  std::vector<uint32_t> groups = read_groups(found, reader);
  if (groups.empty()) found.groups.reset();
  const RowJoiner joiner(found.form, std::move(groups));
  found.type = joiner.type();
  found.stored_columns = joiner.stored_columns();
  found.order_checksum = checksum_of_order(joiner);
  return std::make_shared<const ScaledTensor>(found);
}

JoinedCodes ScaledTensor::joined() const {
  // Bytes are held signed, and nibbles unsigned.
  const bool in_bytes = dtype_bytes(type, dtype_block(type)) > dtype_block(type);
  const bool flipped = form.code == (in_bytes ? Code::kUint8 : Code::kInt8);
  const uint64_t settings[] = {form.group_columns, tile_rows, static_cast<uint64_t>(zero_point_offset),
                               order_checksum};
  return {static_cast<uint64_t>(type),
          code_bits(form.code),
          packing,
          flipped ? 0x80U : 0,
          order_checksum != 0 ? 1U : 0,
          checksum_of(std::as_bytes(std::span(settings)))};
}

RowJoiner ScaledTensor::joiner(OriginalReader& reader) const {
  RowJoiner made(form, read_groups(*this, reader));
  if (made.type() != type || made.stored_columns() != stored_columns ||
      checksum_of_order(made) != order_checksum)
    fail("{} was changed while in use; put it back and start again",
         groups.value_or(codes).file->path.string());
  return made;
}

float ScaledTensor::factor(OriginalReader& reader, size_t index) const {
  if (!global_scale) return 1;
  const auto stored = load<float>(global_scale->read(reader, index * sizeof(float), sizeof(float)).data());
  const float value = global_scale->info->name.ends_with("_global_scale") ? 1 / stored : stored;
  if (!std::isfinite(value)) refuse_values("a global scale that is NaN or out of range");
  return value;
}

void ScaledTensor::refuse_values(std::string_view problem) const {
  fail("{}: tensor {} has {}; check the model's download or its quantization", codes.file->path.string(),
       quote(codes.info->name), problem);
}

}  // namespace zubda
