#pragma once

#include <vector>

#include "backend/backend.h"

namespace zubda {

/// A back end with the means to put data on it and get results back, for checks and measurements.
class BackendHarness {
 public:
  virtual ~BackendHarness() = default;

  Backend* operator->() const { return backend_.get(); }

  /// Full of NaN, so that any use of padding or of unwritten memory shows.
  Buffer buffer(size_t bytes);
  Rows rows(size_t count, size_t width) { return {buffer(Rows::bytes_for(count, width)), count, width}; }
  Rows upload(std::span<const float> values, size_t width);
  std::vector<float> download(Rows from) const;

  /// `values` are row-major, in the format's type.
  template <typename Value>
  Matrix matrix(const Format& format, const std::vector<Value>& values, size_t columns) {
    return encode(format, reinterpret_cast<const std::byte*>(values.data()), values.size() / columns,
                  columns);
  }
  Matrix encode(const Format& format, const std::byte* values, size_t rows, size_t columns);
  /// Each run need last only until the next is asked for.
  virtual Matrix keep(const RunLayout& layout,
                      FunctionRef<std::span<const std::byte>(size_t run)> make_run) = 0;

  void project(Rows in, const Projection& projection) const;
  std::vector<float> product(const Matrix& matrix, const std::vector<float>& in);

 protected:
  explicit BackendHarness(std::unique_ptr<Backend> backend) : backend_(std::move(backend)) {}

 private:
  std::unique_ptr<Backend> backend_;
  std::vector<std::unique_ptr<Memory>> memories_;
};

/// For a back end that reads weights from the host's memory.
class HostHarness : public BackendHarness, protected WeightSource {
 public:
  explicit HostHarness(std::unique_ptr<Backend> backend) : BackendHarness(std::move(backend)) {}

  Matrix keep(const RunLayout& layout, FunctionRef<std::span<const std::byte>(size_t run)> make_run) override;

 protected:
  const std::byte* borrow(size_t run) override { return runs_[run].data(); }
  void give_back(size_t /*run*/) override {}

 private:
  std::vector<std::vector<std::byte>> runs_;
};

}  // namespace zubda
