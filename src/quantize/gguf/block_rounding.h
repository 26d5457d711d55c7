#pragma once

#include "quantize/rounded_matrix.h"

namespace zubda::gguf {

struct BlockCodes;

/// A block type that matrices can be rounded to: weight = scale * level - minimum.
struct RoundedType {
  /// Those for rows of this length, from the fewest bits to the most. None if it is not a multiple of 32.
  static std::vector<const RoundedType*> for_columns(size_t columns);

  size_t block() const { return dtype_block(type); }
  bool has_minimum() const { return lowest == 0; }

  DType type;
  size_t span;  ///< Columns that share a scale.
  int lowest, highest;
  /// A span's scale is a whole multiple of its block's, up to this; or with 0, it is an F16 of its own.
  int most_multiple;
  /// The squared error that it leaves in normally distributed weights, over their variance.
  double relative_error;
  size_t file_type;  ///< What llama.cpp calls a file that is mostly of this type.
  void (*pack)(const BlockCodes& codes, uint8_t* out);
};

/// Rounds one matrix, and hands over each panel's rows as a file has them.
class BlockRounding final : public GroupRounding {
 public:
  using Take = std::function<void(size_t row, std::span<const std::byte> bytes)>;

  /// Each row is stored multiplied by its gain, unless there are none. `take` is called from several threads.
  BlockRounding(const RoundedType& type, size_t rows, size_t columns, std::span<const float> gains,
                Take take);
  ~BlockRounding() override;

  void begin(size_t panel, const View& weights) override;
  void round(size_t panel, size_t group, const quant::GroupValues& weights, const quant::Feedback* feedback,
             quant::GroupValues& targets, quant::GroupValues& rounded) override;

 private:
  struct PanelWork;

  const RoundedType& type_;
  size_t rows_, columns_;
  std::span<const float> gains_;
  Take take_;
  std::vector<std::unique_ptr<PanelWork>> panels_;  ///< Only those that are being rounded.
};

}  // namespace zubda::gguf
