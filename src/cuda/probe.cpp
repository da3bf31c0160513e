#include <algorithm>

#include "base/error.h"
#include "cuda/cuda_backend.h"
#include "cuda/runtime/context.h"
#include "cuda/runtime/images.h"

namespace thinbit::cuda {
namespace {

std::vector<Card> list_cards(int version) {
  const Driver driver;
  int count = 0;
  driver.check(driver.cuDeviceGetCount(&count), "count CUDA devices");
  if (count == 0) fail("the NVIDIA driver sees no card");
  std::vector<Card> cards;
  for (int index = 0; index < count; ++index) {
    const DeviceTraits traits = query_traits(driver, index, /*portable=*/false);
    cards.push_back({index, traits.name, traits.compute_capability, traits.total_bytes,
                     unusable_because(traits, version)});
  }
  return cards;
}

}  // namespace

Probe probe() {
  Probe result{.driver_version = driver_version(), .build_version = CUDA_VERSION};
  for (const Image& image : embedded_images()) {
    if (image.module == embedded_images().front().module) result.images.emplace_back(image.target);
  }
  try {
    result.cards = list_cards(result.driver_version);
    if (std::ranges::none_of(result.cards, &std::string::empty, &Card::problem)) {
      result.problem = result.cards.front().problem;
    }
  } catch (const Error& error) {
    result.problem = error.what();
  }
  return result;
}

std::shared_ptr<const Context> hold_context(int card) {
  return std::make_shared<const Context>(card, /*portable=*/false);
}

std::size_t free_bytes(int card) { return hold_context(card)->free_bytes(); }

}  // namespace thinbit::cuda
