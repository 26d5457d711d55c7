"""Prints src/formats/blocks/grids.h from the gguf package. Pass the result through clang-format."""

import numpy as np
from gguf import quants

GRIDS = {
    "Iq1": quants.IQ1_S,
    "Iq2Xxs": quants.IQ2_XXS,
    "Iq2Xs": quants.IQ2_XS,
    "Iq2S": quants.IQ2_S,
    "Iq3Xxs": quants.IQ3_XXS,
    "Iq3S": quants.IQ3_S,
}

print("""#pragma once

#include <cstdint>

// The grids of GGUF's IQ types, which Iwan Kawrakow designed for ggml. scripts/make_grids.py reads them
// from the gguf package (MIT licence, the ggml authors). A point holds the ranks of its 8 or 4 values, the
// first in the lowest bits.

namespace zubda::blocks {
""")
for name, kind in GRIDS.items():
    kind.init_grid()
    grid = np.asarray(kind.grid)[0, 0]
    ranks = np.searchsorted(np.unique(grid), grid)
    points = (ranks << np.arange(0, 16, 16 // grid.shape[1])).sum(axis=1)
    print(f"constexpr uint16_t k{name}Grid[] = {{{', '.join(map(str, points))}}};\n")
print("}  // namespace zubda::blocks")
