#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace zubda {

/// A hash computed piece by piece.
class Digest {
 public:
  static Digest sha256();
  /// The SHA-1 by which git names a file of `bytes` bytes.
  static Digest git_blob(uint64_t bytes);

  void update(std::span<const std::byte> bytes);
  void update(std::string_view text) { update(std::as_bytes(std::span(text))); }
  /// The hash of everything so far, in lower-case hexadecimal. More may be added afterwards.
  std::string hex() const;

 private:
  explicit Digest(const void* algorithm);

  std::unique_ptr<void, void (*)(void*)> context_;  // OpenSSL's EVP_MD_CTX.
};

}  // namespace zubda
