"""Writes src/formats/layouts/grids.h from the tables of the `gguf` package."""

from pathlib import Path

import numpy as np
from gguf import quants

TARGET = Path(__file__).resolve().parents[1] / "src" / "formats" / "layouts" / "grids.h"
GRIDS = {
    "Iq1": quants.IQ1_S,
    "Iq2Xxs": quants.IQ2_XXS,
    "Iq2Xs": quants.IQ2_XS,
    "Iq2S": quants.IQ2_S,
    "Iq3Xxs": quants.IQ3_XXS,
    "Iq3S": quants.IQ3_S,
}
HEAD = """#pragma once

#include <array>
#include <cstdint>

// The codebooks of the IQ types, written by scripts/write_grids.py.
namespace thinbit::grids {

/// An entry is 4 or 8 equally wide fields, lowest first, each an index into `values`.
template <std::size_t kEntries>
struct Grid {
  std::array<std::int8_t, 8> values;
  std::array<std::uint16_t, kEntries> entries;
};

// clang-format off
"""
TAIL = "// clang-format on\n\n}  // namespace thinbit::grids\n"
ENTRIES_IN_A_LINE = 12


def definition(name: str, grid: np.ndarray) -> str:
    values, fields = np.unique(grid, return_inverse=True)
    shifts = np.arange(0, 16, 16 // grid.shape[1])
    entries = [f"0x{entry:04x}," for entry in (fields.reshape(grid.shape) << shifts).sum(axis=1)]
    lines = [
        "    " + " ".join(entries[first : first + ENTRIES_IN_A_LINE])
        for first in range(0, len(entries), ENTRIES_IN_A_LINE)
    ]
    listed = ", ".join(str(int(value)) for value in values)
    opening = f"inline constexpr Grid<{len(entries)}> k{name}{{{{{listed}}}, {{"
    return "\n".join([opening, *lines, "}};\n"])


def main() -> None:
    definitions = []
    for name, owner in GRIDS.items():
        owner.init_grid()
        definitions.append(definition(name, owner.grid.reshape(owner.grid_shape)))
    TARGET.write_text(HEAD + "\n".join(definitions) + TAIL)


if __name__ == "__main__":
    main()
