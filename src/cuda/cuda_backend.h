#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backend/backend.h"
#include "backend/host_compute.h"
#include "backend/miss_split.h"
#include "base/error.h"
#include "cuda/card_memory.h"

namespace thinbit::cuda {

/// Backend::invariant_rows where the resident kernel runs.
inline constexpr std::size_t kMostInvariantRows = 4;

/// The most rows of a batch. A grid's second and third dimensions end at 65,535.
inline constexpr std::size_t kMaxRows = 32768;

struct Card {
  int index = 0;
  std::string name;
  int compute_capability = 0;  ///< 86 for sm_86
  std::size_t total_bytes = 0;
  std::string problem;  ///< why this build cannot use the card; empty if it can
};

/// What the driver reports. Asking never fails, and works without a driver.
struct Probe {
  int driver_version = 0;  ///< the CUDA version that it supports, 13000 for 13.0; 0 without one
  int build_version = 0;   ///< nvcc's CUDA version; 0 in a build without them
  std::vector<std::string> images;  ///< embedded code: "sm_86", "compute_80"
  std::vector<Card> cards;
  std::string problem;  ///< why no card can be used, and what to do; empty if one can
};

Probe probe();

class Context;
struct Kernels;

/// Takes a line for the user. It may be empty.
using Notice = std::function<void(std::string_view)>;

/// Starts the context of a usable card, and keeps it for as long as the result lives. Starting
/// takes about half a second, which each of the functions below spends again unless the context is
/// held.
std::shared_ptr<const Context> hold_context(int card);

/// Loads the kernels onto a usable card, so that what they take no longer counts as free.
std::shared_ptr<Kernels> load_kernels(int card, bool portable, const Notice& notice);

/// The memory of a usable card, once its context has started.
CardMemory card_memory(int card);
inline std::size_t free_bytes(int card) { return card_memory(card).free; }

struct Options {
  int card = 0;
  bool graphs = true;
  /// Behaves as an RTX 30 would: compute_80 code, 99 KB of shared memory, no PDL.
  bool portable = false;
  int threads = 0;          ///< for packing weights; 0 uses every processor that the process may
  bool poison = false;      ///< starts all device memory as NaN, to expose reads of stale memory
  bool resident = true;     ///< whether the resident kernel may take the batches that suit it
  int resident_blocks = 0;  ///< the blocks that it launches; 0 for one on each multiprocessor
  /// Loaded for the same `card` and `portable`. Without them, the back end loads those it needs.
  std::shared_ptr<Kernels> kernels;
  Notice notice;  ///< called only while the back end is made
  /// Needed if the Capacity leaves a projection or experts in host memory.
  std::shared_ptr<HostCompute> host_compute;
  std::optional<HostRates> host_rates;  ///< in place of those that it would measure
};

/// What make_backend throws if an embedding table cannot stay in host memory.
class CannotPin : public Error {
 public:
  using Error::Error;
};

/// Whether THINBIT_KERNELS is "portable". Fails on any other value but "" and "native".
bool portable_kernels_requested();

/// No less than make_backend takes from the card, graphs and the driver's rounding included (as
/// scratch), the CUDA context aside. It needs no card.
MemoryUse planned_memory(const Model& model, const Capacity& capacity);

/// Uploads the model's weights; the result does not refer to `model` afterwards.
std::unique_ptr<Backend> make_backend(const Model& model, const Capacity& capacity,
                                      const Options& options);

/// Why the resident kernel cannot run these steps, such as a model's body; empty if it has all that
/// they need. It needs no card, so make_backend may yet find one too small, and give notice.
std::string why_not_resident(std::span<const Step> steps);

/// Whether a back end decodes small batches in the resident kernel, which not every model suits.
bool has_resident_kernel(const Backend& backend);

}  // namespace thinbit::cuda
