#pragma once

#include <span>
#include <string_view>

namespace thinbit::cuda {

/// One .cu file, compiled for one target.
struct Image {
  std::string_view module;  ///< the file's stem
  std::string_view target;  ///< "sm_86" or "sm_90a" for machine code, "compute_80" for PTX
  const void* data;
};

/// The PTX that every build carries, and that the driver compiles for any supported card.
inline constexpr std::string_view kPortableTarget = "compute_80";
inline constexpr int kOldestCapability = 80;

/// Defined by the build.
std::span<const Image> embedded_images();

/// The newest machine code among `images` that a card runs, or else kPortableTarget.
std::string_view best_target(std::span<const Image> images, int compute_capability);

/// 90 for "sm_90a".
int capability_of(std::string_view target);

}  // namespace thinbit::cuda
