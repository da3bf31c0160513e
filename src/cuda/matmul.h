#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string_view>

#include "cuda/gemm_plan.h"
#include "cuda/gemv_plan.h"
#include "cuda/runtime/gpu.h"

namespace thinbit::cuda {

/// output = epilogue(matrix * norm(input) + bias)
struct Product {
  std::string_view label;
  const PackedMatrix& matrix;
  ProjectionInput input;
  ProjectionOutput output;
  int tokens;
};

/// Launches products of up to kGemvMaxTokens tokens with matrices of one shape.
class Gemv {
 public:
  Gemv(Gpu& gpu, const PackedMatrix& shape);

  void launch(Stream& stream, Product product) const;

 private:
  Kernel<GemvParams> single_token_;
  Kernel<GemvParams> multi_token_;
  std::array<GemvPlan, kGemvMaxTokens> plans_;  // by tokens - 1
};

/// The scratch memory of a Gemm, which remembers the form of the input that it holds. Products of
/// one input can share one, and then convert it only as often as their forms differ.
struct GemmScratch {
  /// Enough for `matrix` and any number of tokens up to `max_tokens`, on any card.
  static std::size_t bytes_for(const PackedMatrix& matrix, int max_tokens);

  std::byte* memory;
  unsigned* arrivals;  ///< kGemmMaxSplitTasks zeros
  std::optional<std::pair<GemmInputKind, int>> held;
};

/// Launches products of any number of tokens with matrices of one layout.
class Gemm {
 public:
  Gemm(Gpu& gpu, const Layout& layout);

  void launch(Stream& stream, const Product& product, GemmScratch& scratch) const;

 private:
  const DeviceTraits* device_;
  GemmInputKind input_kind_;
  Kernel<GemmInputParams> convert_;
  std::array<Kernel<GemmParams>, 4> multiply_;  // for tiles of 16, 32, 64 and 128 tokens
};

}  // namespace thinbit::cuda
