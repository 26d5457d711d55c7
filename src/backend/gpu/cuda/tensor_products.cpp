#include <cublasLt.h>

#include "backend/gpu/cuda/api.h"
#include "base/error.h"

namespace zubda::gpu::cuda {
namespace {

class Cublas {
 public:
  Cublas() {
    cublasLtHandle_t handle = nullptr;
    check(cublasLtCreate(&handle));
    handle_.reset(handle, cublasLtDestroy);
  }

  /// cuBLAS is column-major, so it sees each of our matrices transposed.
  void multiply(const TensorProduct& product, CUstream stream) const {
    cublasLtMatmulDesc_t made = nullptr;
    check(cublasLtMatmulDescCreate(&made, product.bf16 ? CUBLAS_COMPUTE_32F : CUBLAS_COMPUTE_32F_FAST_TF32,
                                   CUDA_R_32F));
    const Owned<cublasLtMatmulDesc_t> operation(made, cublasLtMatmulDescDestroy);
    const int32_t transposed = CUBLAS_OP_T;
    check(cublasLtMatmulDescSetAttribute(made, CUBLASLT_MATMUL_DESC_TRANSA, &transposed, sizeof transposed));
    const cudaDataType type = product.bf16 ? CUDA_R_16BF : CUDA_R_32F;
    const auto weights = layout(type, product.columns, product.rows, product.stride);
    const auto in = layout(type, product.columns, product.tokens, product.stride);
    const auto sums = layout(CUDA_R_32F, product.rows, product.tokens, product.rows);
    const float one = 1;
    const float zero = 0;
    const auto at = [](Address address) { return reinterpret_cast<void*>(address); };
    check(cublasLtMatmul(handle_.get(), made, &one, at(product.weights), weights.get(), at(product.in),
                         in.get(), &zero, at(product.sums), sums.get(), at(product.sums), sums.get(), nullptr,
                         at(product.workspace), product.workspace_bytes, stream));
  }

 private:
  static std::vector<std::string> paths() {
    const std::string name = fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR);
    return {name, "/usr/local/cuda/lib64/" + name, ZUBDA_CUDA_LIBRARIES "/" + name};
  }

  void check(cublasStatus_t status) const {
    if (status != CUBLAS_STATUS_SUCCESS)
      fail("a product in cuBLASLt failed: {}; --strict does without it", cublasLtGetStatusString(status));
  }

  Owned<cublasLtMatrixLayout_t> layout(cudaDataType type, size_t rows, size_t columns, size_t stride) const {
    cublasLtMatrixLayout_t made = nullptr;
    check(cublasLtMatrixLayoutCreate(&made, type, rows, columns, static_cast<int64_t>(stride)));
    return {made, cublasLtMatrixLayoutDestroy};
  }

  SharedLibrary library{paths(), "install cuBLAS, or add --strict, which does without it"};
  ZUBDA_IMPORT(cublasLtCreate);
  ZUBDA_IMPORT(cublasLtDestroy);
  ZUBDA_IMPORT(cublasLtGetStatusString);
  ZUBDA_IMPORT(cublasLtMatmulDescCreate);
  ZUBDA_IMPORT(cublasLtMatmulDescDestroy);
  ZUBDA_IMPORT(cublasLtMatmulDescSetAttribute);
  ZUBDA_IMPORT(cublasLtMatrixLayoutCreate);
  ZUBDA_IMPORT(cublasLtMatrixLayoutDestroy);
  ZUBDA_IMPORT(cublasLtMatmul);
  Owned<cublasLtHandle_t> handle_;
};

}  // namespace

std::function<void(const TensorProduct&)> load_tensor_products(CUstream stream) {
  return [cublas = Cublas(), stream](const TensorProduct& product) { cublas.multiply(product, stream); };
}

}  // namespace zubda::gpu::cuda
