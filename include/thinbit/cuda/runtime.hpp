// The engine's GPU runtime, for your own kernels: modules, launches, graphs, profiles and pools.
// It needs no CUDA toolkit. Failures are thrown as thinbit::Exception. Objects may be destroyed in
// any order, once the work that uses them has finished. See docs/runtime-api.md.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "thinbit/kernels.hpp"

struct CUfunc_st;

namespace thinbit::runtime {

using kernels::Gpu;

/// A loaded kernel that takes these parameters.
template <class... Parameters>
class Kernel {
  static_assert((std::is_trivially_copyable_v<Parameters> && ...));

 public:
  /// Its CUfunction.
  CUfunc_st* get() const noexcept { return function_.get(); }
  const std::string& name() const noexcept { return name_; }

 private:
  friend class Module;
  Kernel(std::shared_ptr<CUfunc_st> function, std::string name)
      : function_(std::move(function)), name_(std::move(name)) {}

  std::shared_ptr<CUfunc_st> function_;
  std::string name_;
};

/// Code in a Gpu's module cache, where it stays. Any threads may use one at once.
class Module {
 public:
  /// `image` is the bytes of a cubin or a fatbin, or PTX. An image that is cached loads at once.
  THINBIT_API Module(const Gpu& gpu, std::string_view image);

  /// Brings all of its kernels to the card now. Otherwise kernel() does so for each.
  THINBIT_API void preload() const;

  /// Fails unless the kernel's parameters have the number and the sizes of these.
  template <class... Parameters>
  Kernel<Parameters...> kernel(const std::string& name) const {
    return {function(name, std::array<std::size_t, sizeof...(Parameters)>{sizeof(Parameters)...}),
            name};
  }

 private:
  struct State;
  THINBIT_API std::shared_ptr<CUfunc_st> function(const std::string& name,
                                                  std::span<const std::size_t> sizes) const;

  std::shared_ptr<State> state_;
};

/// The kernel of a ptx::Program, with its parameters' types.
template <template <class...> class Program, class... Parameters>
Kernel<Parameters...> load(const Gpu& gpu, const Program<Parameters...>& program) {
  return Module(gpu, program.text).kernel<Parameters...>(program.name);
}

struct Extent {
  template <std::integral X = int, std::integral Y = int, std::integral Z = int>
  constexpr Extent(X along_x = 1, Y along_y = 1, Z along_z = 1)
      : x(static_cast<std::int64_t>(along_x)),
        y(static_cast<std::int64_t>(along_y)),
        z(static_cast<std::int64_t>(along_z)) {}

  std::int64_t x;
  std::int64_t y;
  std::int64_t z;
};

enum class Start : std::uint8_t {
  kInTurn,
  /// From sm_90, before the last kernel has ended. The kernel must run griddepcontrol.wait before
  /// it touches what earlier ones use.
  kEarly,
  kCooperative,  ///< in turn, and with all its blocks resident at once
};

struct Launch {
  Extent blocks = {};
  Extent threads = {};
  std::size_t shared_bytes = 0;  ///< dynamic, up to all that the card has
  Start start = Start::kInTurn;
  std::size_t bytes_read = 0;  ///< for profiles
};

/// All the launches of one kernel in a profile.
struct KernelTime {
  std::string name;
  std::size_t calls = 0;
  double seconds = 0;
  std::size_t bytes_read = 0;
};

/// Work that Stream::capture has recorded.
class Graph {
  friend class Stream;
  struct State;
  explicit Graph(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

/// Puts work on the card, in order. It is for one thread at a time, and so are its copies.
class Stream {
 public:
  THINBIT_API explicit Stream(const Gpu& gpu);
  /// One of yours, in the same context. It must outlive this.
  THINBIT_API Stream(const Gpu& gpu, thinbit_cuda_stream borrowed);

  THINBIT_API thinbit_cuda_stream get() const noexcept;

  template <class... Parameters>
  void launch(const Kernel<Parameters...>& kernel, const Launch& launch,
              std::type_identity_t<Parameters>... arguments) {
    std::array<void*, sizeof...(Parameters)> addresses{
        const_cast<void*>(static_cast<const void*>(std::addressof(arguments)))...};
    launch_function(kernel.get(), kernel.name(), launch, addresses.data());
  }

  /// Records what `work` puts on this stream, without running it. The Kernel API may take part.
  THINBIT_API Graph capture(const std::function<void()>& work);
  THINBIT_API void replay(const Graph& graph);

  /// Pageable `values` may change as soon as this returns; pinned ones once the copy has run.
  template <class T>
  void upload(T* device, std::span<const std::type_identity_t<T>> values) {
    upload_bytes(device, values.data(), values.size_bytes());
  }
  /// Waits for the copy.
  template <class T>
  void download(std::span<std::type_identity_t<T>> values, const T* device) {
    download_bytes(values.data(), device, values.size_bytes());
  }
  THINBIT_API void zero(void* device, std::size_t bytes);
  THINBIT_API void synchronize();

  /// Times each launch() between events. Meanwhile kernels do not overlap, and graphs are refused.
  THINBIT_API void start_profile();
  /// Waits for the kernels, and gives them in order of first use.
  THINBIT_API std::vector<KernelTime> stop_profile();

 private:
  friend class Pool;
  struct State;
  THINBIT_API void launch_function(CUfunc_st* function, std::string_view name, const Launch& launch,
                                   void** arguments);
  THINBIT_API void upload_bytes(void* device, const void* host, std::size_t bytes);
  THINBIT_API void download_bytes(void* host, const void* device, std::size_t bytes);

  std::shared_ptr<State> state_;
};

enum class Memory : std::uint8_t {
  kDevice,
  kPinned,  ///< host memory that copies reach asynchronously, and kernels at the same address
};

/// An array on loan from a pool, to which the last copy returns it. It starts with any contents.
template <class T>
class Buffer {
 public:
  T* data() const noexcept { return static_cast<T*>(memory_.get()); }
  std::size_t size() const noexcept { return size_; }
  std::span<T> span() const noexcept { return {data(), size_}; }

 private:
  friend class Pool;
  Buffer(std::shared_ptr<void> memory, std::size_t size)
      : memory_(std::move(memory)), size_(size) {}

  std::shared_ptr<void> memory_;
  std::size_t size_;
};

/// Keeps returned buffers for the next request, since allocating and freeing stall the whole card.
/// It serves one stream, and its thread: a buffer may come back while that stream still uses it.
class Pool {
 public:
  THINBIT_API explicit Pool(const Stream& stream, Memory memory = Memory::kDevice);

  template <class T>
  Buffer<T> take(std::size_t count) {
    static_assert(std::is_trivially_copyable_v<T>);
    return {take_bytes(count, sizeof(T)), count};
  }

  /// Waits for the stream, and frees the buffers that are not on loan.
  THINBIT_API void trim();

 private:
  struct State;
  THINBIT_API std::shared_ptr<void> take_bytes(std::size_t count, std::size_t size);

  std::shared_ptr<State> state_;
};

}  // namespace thinbit::runtime
