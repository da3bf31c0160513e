#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/error.h"
#include "cuda/steps/bound_step.h"

namespace thinbit::cuda {

/// What the memory plan allows for a program's exchange buffer. Most of it is attention's partials.
constexpr std::size_t max_exchange_bytes(int widest_head) {
  return static_cast<std::size_t>(head_warps(head_width(widest_head))) * 12 << 20;
}
/// A link's slot is free so many links after its last reader. Any four links hold a matmul,
/// which sends nothing until it has all of its input, so by then that reader has finished.
/// The links of an expert layer, from its router on, count as one: not all wait for each other.
/// A Combine adds nothing to the count, so that any four still hold a matmul.
inline constexpr int kLinksUntilReuse = 4;
inline constexpr int kMaxLinks = 4000;

/// Says why the resident kernel leaves a model to the separate kernels.
class Declined : public Error {
 public:
  using Error::Error;
};

struct ResidentProgram {
  std::vector<ResidentStep> steps;
  int body_steps = 0;  ///< the rest are the head's
  int links = 0;
  int row_packets = 0;  ///< the size of one row's exchange buffer
};

/// Translates steps that passed why_not_resident, for `blocks` blocks that can each lend a task
/// `scratch_bytes`. Throws Declined unless each step reads all that the last wrote, and all fits.
ResidentProgram write_program(std::span<const BoundStep> body, std::span<const BoundStep> head,
                              int blocks, int scratch_bytes);

}  // namespace thinbit::cuda
