#include <cstdlib>
#include <string_view>

#include "base/error.h"
#include "cuda/cuda_backend.h"

namespace thinbit::cuda {

bool portable_kernels_requested() {
  const char* variable = std::getenv("THINBIT_KERNELS");
  const std::string_view choice = variable != nullptr ? variable : "";
  if (choice.empty() || choice == "native") return false;
  if (choice != "portable") fail("THINBIT_KERNELS is '{}'; use 'native' or 'portable'", choice);
  return true;
}

}  // namespace thinbit::cuda
