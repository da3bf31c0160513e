// thinbit/kernels.h for C++20: its handles are owned, its failures are thrown as
// thinbit::Exception, and the `size` of its structs is filled in.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "thinbit/kernels.h"
#include "thinbit/status.hpp"

namespace thinbit::kernels {

/// A thinbit_tensor that keeps its own shape and strides, though not its data.
class Tensor {
 public:
  /// Without strides it is contiguous.
  Tensor(const void* data, thinbit_dtype dtype, std::vector<std::int64_t> shape,
         std::vector<std::int64_t> strides = {})
      : shape_(std::move(shape)),
        strides_(std::move(strides)),
        view_{const_cast<void*>(data), dtype, static_cast<std::int32_t>(shape_.size()),
              shape_.data(), strides_.empty() ? nullptr : strides_.data()} {
    if (!strides_.empty() && strides_.size() != shape_.size()) {
      throw Exception(THINBIT_INVALID_ARGUMENT, "a tensor needs a stride for each dimension");
    }
  }
  Tensor(Tensor&&) = default;
  Tensor& operator=(Tensor&&) = default;

  const thinbit_tensor* get() const noexcept { return &view_; }

 private:
  std::vector<std::int64_t> shape_;
  std::vector<std::int64_t> strides_;
  thinbit_tensor view_;
};

inline std::size_t q8_1_bytes(const Tensor& input, thinbit_dtype form) {
  std::size_t bytes = 0;
  check(thinbit_q8_1_bytes(input.get(), form, &bytes));
  return bytes;
}

inline std::size_t attention_scratch_bytes(thinbit_attention_arguments arguments) {
  arguments.size = sizeof arguments;
  std::size_t bytes = 0;
  check(thinbit_attention_scratch_bytes(&arguments, &bytes));
  return bytes;
}

/// What is made with one may outlive it. Here and below, spans of bytes are device memory.
class Gpu {
 public:
  explicit Gpu(thinbit_gpu_options options = {}) {
    options.size = sizeof options;
    thinbit_gpu* gpu = nullptr;
    check(thinbit_gpu_open(&options, &gpu));
    handle_.reset(gpu);
  }

  void quantize_q8_1(const Tensor& input, thinbit_dtype form, std::span<std::byte> blocks,
                     thinbit_cuda_stream stream) const {
    check(thinbit_quantize_q8_1(get(), input.get(), form, blocks.data(), blocks.size(), stream));
  }

  void decode_attention(thinbit_attention_arguments arguments, std::span<std::byte> scratch,
                        thinbit_cuda_stream stream) const {
    arguments.size = sizeof arguments;
    check(thinbit_decode_attention(get(), &arguments, scratch.data(), scratch.size(), stream));
  }

  const thinbit_gpu* get() const noexcept { return handle_.get(); }

 private:
  std::unique_ptr<thinbit_gpu, void (*)(thinbit_gpu*)> handle_{nullptr, thinbit_gpu_free};
};

class Weight {
 public:
  Weight(const Gpu& gpu, thinbit_weight_source source) {
    source.size = sizeof source;
    thinbit_weight* weight = nullptr;
    check(thinbit_weight_pack(gpu.get(), &source, &weight));
    handle_.reset(weight);
  }

  std::size_t scratch_bytes(std::int64_t tokens) const {
    std::size_t bytes = 0;
    check(thinbit_matmul_scratch_bytes(get(), tokens, &bytes));
    return bytes;
  }

  void matmul(const Tensor& input, const Tensor& output, std::span<std::byte> scratch,
              thinbit_cuda_stream stream) const {
    check(thinbit_matmul(get(), input.get(), output.get(), scratch.data(), scratch.size(), stream));
  }

  void gemv_host(std::span<const float> input, std::span<float> output) const {
    check(thinbit_gemv_host(get(), input.data(), input.size(), output.data(), output.size()));
  }

  const thinbit_weight* get() const noexcept { return handle_.get(); }

 private:
  std::unique_ptr<thinbit_weight, void (*)(thinbit_weight*)> handle_{nullptr, thinbit_weight_free};
};

class Scatter {
 public:
  Scatter(const Gpu& gpu, std::int64_t head_size, thinbit_dtype source, thinbit_dtype cache) {
    thinbit_scatter* scatter = nullptr;
    check(thinbit_scatter_create(gpu.get(), head_size, source, cache, &scatter));
    handle_.reset(scatter);
  }

  void operator()(thinbit_scatter_arguments arguments, thinbit_cuda_stream stream) const {
    arguments.size = sizeof arguments;
    check(thinbit_scatter_kv(get(), &arguments, stream));
  }

  const thinbit_scatter* get() const noexcept { return handle_.get(); }

 private:
  std::unique_ptr<thinbit_scatter, void (*)(thinbit_scatter*)> handle_{nullptr,
                                                                       thinbit_scatter_free};
};

}  // namespace thinbit::kernels
