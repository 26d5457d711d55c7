#include "store/digest.h"

#include <fmt/format.h>
#include <openssl/evp.h>

#include <array>

#include "base/error.h"

namespace zubda {
namespace {

EVP_MD_CTX* as_context(void* pointer) { return static_cast<EVP_MD_CTX*>(pointer); }
void free_context(void* pointer) { EVP_MD_CTX_free(as_context(pointer)); }

void check(int status) {
  if (status != 1)
    fail("OpenSSL cannot compute a hash; check that its configuration allows SHA-256 and SHA-1");
}

}  // namespace

Digest::Digest(const void* algorithm) : context_(EVP_MD_CTX_new(), free_context) {
  if (!context_) throw std::bad_alloc();
  check(EVP_DigestInit_ex(as_context(context_.get()), static_cast<const EVP_MD*>(algorithm), nullptr));
}

Digest Digest::sha256() { return Digest(EVP_sha256()); }

Digest Digest::git_blob(uint64_t bytes) {
  Digest digest(EVP_sha1());
  digest.update(fmt::format("blob {}{}", bytes, '\0'));
  return digest;
}

void Digest::update(std::span<const std::byte> bytes) {
  check(EVP_DigestUpdate(as_context(context_.get()), bytes.data(), bytes.size()));
}

std::string Digest::hex() const {
  const decltype(context_) copy(EVP_MD_CTX_new(), free_context);
  if (!copy) throw std::bad_alloc();
  check(EVP_MD_CTX_copy_ex(as_context(copy.get()), as_context(context_.get())));
  std::array<unsigned char, EVP_MAX_MD_SIZE> hash{};
  unsigned length = 0;
  check(EVP_DigestFinal_ex(as_context(copy.get()), hash.data(), &length));
  return fmt::format("{:02x}", fmt::join(std::span(hash).first(length), ""));
}

}  // namespace zubda
