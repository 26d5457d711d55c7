// formats_driver TYPE COLUMNS reads up to 32 rows of blocks from standard input, and makes a panel of them.
// It writes their floats as decoded from the input, the same from the panel, and the bytes that the panel
// gives back.

#include <algorithm>
#include <iostream>
#include <iterator>
#include <string>
#include <vector>

#include "formats/blocks/codec.h"

int main(int /*count*/, char** arguments) {
  using namespace zubda;
  const auto* found = std::ranges::find(kBlockTypes, std::string_view(arguments[1]), &BlockType::name);
  if (found == std::end(kBlockTypes)) return 1;
  const DType type = found->type();
  const size_t columns = std::stoul(arguments[2]);
  const std::string input(std::istreambuf_iterator<char>(std::cin), {});
  const auto* blocks = reinterpret_cast<const std::byte*>(input.data());
  const PanelShape shape = {input.size() / dtype_bytes(type, columns), columns};
  const auto write = [](const auto& values) {
    std::cout.write(reinterpret_cast<const char*>(values.data()),
                    std::ssize(std::as_bytes(std::span(values))));
  };

  std::vector<float> values(shape.rows * columns);
  dequantize(type, blocks, values.size(), values.data());
  write(values);

  std::vector<std::byte> panel(plain_panel_bytes(type, columns));
  plain_format(type)->encode(blocks, shape, panel.data());
  std::ranges::fill(values, 0);
  for (size_t row = 0; row < shape.rows; ++row)
    blocks::decode_row(type, {panel.data(), kPanelRows, row}, {&values[row * columns], columns});
  write(values);

  std::vector<std::byte> back(input.size());
  plain_format(type)->decode(panel.data(), shape, back.data());
  write(back);
}
