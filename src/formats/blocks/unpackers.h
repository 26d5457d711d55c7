#pragma once

#include "formats/blocks/grid_types.h"
#include "formats/blocks/integer_types.h"
#include "formats/blocks/k_types.h"

namespace zubda::blocks {

template <typename... Type>
constexpr auto in_row_order(const auto& make) {
  static_assert(sizeof...(Type) == std::size(kBlockTypes), "a block type has no unpacker");
  std::array<std::common_type_t<decltype(make.template operator()<Type>())...>, sizeof...(Type)> all = {};
  ((all[block_type_row(Type::kType.type())] = make.template operator()<Type>()), ...);
  return all;
}

/// An array of make.operator()<its unpacker>() for each of kBlockTypes.
constexpr auto for_each_type(const auto& make) {
  return in_row_order<Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ2_XXS, IQ2_XS, IQ3_XXS,
                      IQ1_S, IQ4_NL, IQ3_S, IQ2_S, IQ4_XS, IQ1_M, TQ1_0, TQ2_0, MXFP4, NVFP4, Q1_0, Q2_0,
                      INT4_G128, INT4_G32, INT8_G128, INT8_G32>(make);
}

}  // namespace zubda::blocks
