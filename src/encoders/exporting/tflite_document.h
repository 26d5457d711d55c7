#pragma once

#include <map>
#include <memory>
#include <variant>

#include "base/file.h"
#include "encoders/graph/graph.h"

namespace zubda::encoders {

/// A TensorFlow Lite model in the making. Tensors go by number. The numbers here are those of its schema.
class TfliteDocument {
 public:
  using Sizes = std::vector<int32_t>;
  enum class Type : int8_t { kFloat = 0, kInt32 = 2, kInt8 = 9 };
  enum class Code {
    kAdd = 0,
    kAveragePool = 1,
    kConvolve = 3,
    kDepthwise = 4,
    kDequantize = 6,
    kLogistic = 14,
    kMaxPool = 17,
    kMultiply = 18,
    kRelu = 19,
    kRelu6 = 21,
    kReshape = 22,
    kSoftmax = 25,
    kTanh = 28,
    kPad = 34,
    kTranspose = 39,
    kMean = 40,
    kSubtract = 41,
    kPadWith = 60,
    kSlice = 65,
    kInverseRoot = 76,
    kReduceMax = 82,
    kQuantize = 114,
    kHardSwish = 117,
    kBatchProduct = 126,
    kGelu = 150,
  };
  /// An operator's table of options, as its fields in order. A bool is a field of one byte that holds 0 or 1.
  using Options = std::vector<std::variant<int8_t, int32_t, float>>;

  struct Tensor {
    Sizes shape;
    Type type = Type::kFloat;
    std::vector<float> scales = {};
    int64_t zero = 0;
    int32_t scaled_axis = 0;
    std::string name = {};
  };

  TfliteDocument();
  ~TfliteDocument();

  /// A constant, if it has bytes.
  int32_t tensor(Tensor described, std::span<const std::byte> bytes = {});
  Tensor& operator[](int32_t number) { return tensors_[number].first; }
  /// Returns its output.
  int32_t operation(Code code, const Sizes& inputs, Tensor output, const Options& options = {});
  /// Returns the file's size.
  uint64_t write(int32_t input, int32_t output, const std::map<std::string, std::string>& metadata,
                 AtomicFile& file);

 private:
  struct Parts;

  uint32_t add_buffer(std::span<const std::byte> bytes);

  std::vector<std::pair<Tensor, uint32_t>> tensors_;  ///< With their buffers.
  std::unique_ptr<Parts> parts_;
};

}  // namespace zubda::encoders
