#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_ONLY_BMP
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#include <stb/stb_image.h>

#include <algorithm>
#include <memory>

#include "base/error.h"
#include "images/decoders.h"

namespace zubda::images {
namespace {

/// stb_image takes zeros for what lies beyond a file's end, so this notes whether it got there.
struct BmpInput {
  static int read(void* self, char* to, int wanted) {
    BmpInput& input = *static_cast<BmpInput*>(self);
    const size_t count = input.rest.copy(to, wanted);
    input.rest.remove_prefix(count);
    input.ran_out |= count == 0;
    return static_cast<int>(count);
  }
  static void skip(void* self, int count) {
    std::string_view& rest = static_cast<BmpInput*>(self)->rest;
    rest.remove_prefix(std::min<size_t>(count, rest.size()));
  }
  static int is_at_end(void* self) { return static_cast<BmpInput*>(self)->rest.empty() ? 1 : 0; }

  std::string_view rest;
  bool ran_out = false;
};

[[noreturn]] void refuse_bmp(const char* reason) {
  fail("it is a damaged or unusual BMP ({}); save it again, without compression", reason);
}

}  // namespace

Image decode_bmp(std::string_view bytes, uint64_t memory_bytes) {
  const stbi_io_callbacks callbacks = {BmpInput::read, BmpInput::skip, BmpInput::is_at_end};
  int width = 0;
  int height = 0;  // Negative at first, if the lines run from the top down.
  BmpInput input = {bytes};
  if (stbi_info_from_callbacks(&callbacks, &input, &width, &height, nullptr) == 0 || width <= 0 ||
      height == 0)
    refuse_bmp("its header cannot be read");
  Image image;
  allocate(image, width, std::abs(int64_t{height}), 4, memory_bytes);
  if (image.width * image.height / 8 > bytes.size()) refuse_bmp("it ends too soon");
  input = {bytes};
  const std::unique_ptr<stbi_uc, decltype(&stbi_image_free)> pixels(
      stbi_load_from_callbacks(&callbacks, &input, &width, &height, nullptr, 3), stbi_image_free);
  if (!pixels || input.ran_out) refuse_bmp(pixels ? "it ends too soon" : stbi_failure_reason());
  std::copy_n(pixels.get(), image.pixels.size(), image.pixels.begin());
  return image;
}

}  // namespace zubda::images
