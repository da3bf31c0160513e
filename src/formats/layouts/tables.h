#pragma once

#include <cstdint>

#include "base/portable.h"

// CodeKind::kTable: a 4-bit code chooses one of 16 levels.
namespace thinbit {

enum class Table : std::uint8_t {
  kIq4,  ///< the levels of ggml's IQ4 types, with a zero of 128
  kFp4,  ///< twice the values of E2M1, with a zero of 12
};

/// Bytes 4 * word to 4 * word + 3 of a table, lowest first. Device code can read only scalars.
THINBIT_HOST_DEVICE constexpr std::uint32_t table_word(Table table, int word) {
  constexpr std::uint8_t kBytes[][16] = {
      {1, 24, 45, 63, 79, 93, 106, 118, 129, 141, 153, 166, 181, 197, 217, 241},
      {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0}};
  std::uint32_t bytes = 0;
  for (int i = 3; i >= 0; --i) bytes = bytes << 8 | kBytes[static_cast<int>(table)][(4 * word) + i];
  return bytes;
}

}  // namespace thinbit
