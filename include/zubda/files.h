#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "zubda/error.h"

// Works on a model's files. `model` is a folder or a Hugging Face name. Each function returns the JSON that
// the command of its name prints, and each option is that command's flag.
namespace zubda {

struct Destination {
  std::filesystem::path folder;
  bool force = false;
  std::optional<size_t> threads = {};
};

struct QuantizeGoal {
  std::optional<uint64_t> max_size = {};
  std::optional<double> max_kld = {};
  std::optional<double> max_drop = {};  ///< A share: 0.02 for 2%.
  std::optional<std::string> method = {};
  std::optional<std::filesystem::path> data = {};
  std::optional<std::filesystem::path> cache = {};

  // For language models.
  std::optional<size_t> calibration_tokens = {};
  std::optional<size_t> training_tokens = {};
  std::optional<size_t> epochs = {};

  // For classifiers and text encoders.
  std::optional<size_t> bits = {};
  std::optional<size_t> steps = {};
  std::optional<std::string> teacher = {};

  // For language models, in place of max_size: the memory that it must run in, with a context of so many
  // tokens.
  std::optional<uint64_t> fit = {};
  std::optional<size_t> context = {};
  std::optional<uint64_t> ram = {};  ///< The most memory for the whole process, while it quantizes.
};

std::string inspect(const std::string& model, bool list_tensors = false);
std::string pack(const std::string& model, const Destination& destination, bool archive = false);
std::string unpack(const std::string& model, const Destination& destination, bool accept_changes = false);
/// If the goal cannot be met, nothing is written, and the Error gives the nearest result's figures.
std::string quantize(const std::string& model, const Destination& destination, const QuantizeGoal& goal);

/// The tensors of a plain, packed or archived model, with the bits that its publisher saved. Thread-safe.
class TensorReader {
 public:
  struct Tensor {
    std::string name;
    std::string type;  ///< As safetensors spells it: "BF16".
    std::vector<uint64_t> shape;
    uint64_t bytes;
  };

  explicit TensorReader(const std::string& model);

  const std::vector<Tensor>& tensors() const;
  /// `out` has the tensor's size.
  void read(const std::string& name, std::span<std::byte> out) const;

 private:
  struct State;

  std::shared_ptr<const State> state_;
};

}  // namespace zubda
