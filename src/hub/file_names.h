#pragma once

#include <cstddef>
#include <string_view>

// What publishers' naming habits tell about a weights file.
namespace thinbit::hub {

/// "Q8_0/model-00002-of-00003" is shard 2 of 3 of "Q8_0/model".
struct ShardName {
  std::string_view stem;
  std::size_t index = 0;
  std::size_t count = 0;  ///< zero for a file that is not a shard
};

/// `name` is a path without its extension.
[[nodiscard]] ShardName parse_shard_name(std::string_view name);

/// Whether `part` occurs in `stem`, in either case, with no more of a tag on either side: Q2_0 is
/// in "m-Q2_0-mtp", but not in "m-PQ2_0" or "m-Q2_0_g64".
[[nodiscard]] bool has_field(std::string_view stem, std::string_view part);

/// The type's name and whatever qualifies it: "Q4_K_M", "UD-Q4_K_XL", "Q2_0-mtp". Empty if none.
[[nodiscard]] std::string_view quant_tag(std::string_view stem);

/// Vision projectors, drafters and importance matrices are GGUF files too, but not chat models.
[[nodiscard]] bool is_companion(std::string_view stem);

}  // namespace thinbit::hub
