// Builds a kernel at run time, with no CUDA toolkit, and replays it in a graph.
#include <cstdint>
#include <iostream>
#include <thinbit/cuda/ptx.hpp>
#include <thinbit/cuda/runtime.hpp>
#include <vector>

namespace ptx = thinbit::ptx;
namespace runtime = thinbit::runtime;

int main() try {
  // values[i] = factor * values[i] + i
  const auto program = ptx::build<float*, float, std::uint32_t>(
      "scale_and_add",
      [](ptx::Builder& kernel, const auto& values, const auto& factor, const auto& count) {
        const auto i = kernel.block_index() * kernel.block_size() + kernel.thread_index();
        kernel.exit_if(i >= count);
        store(values + i, fma(factor, load(values + i), ptx::convert<float>(i)));
      });

  const runtime::Gpu gpu;
  const auto kernel = runtime::load(gpu, program);
  runtime::Stream stream(gpu);
  runtime::Pool pool(stream);
  std::vector<float> values(1000, 1);
  const auto device = pool.take<float>(values.size());
  stream.upload(device.data(), values);

  const runtime::Graph graph = stream.capture(
      [&] { stream.launch(kernel, {.blocks = 4, .threads = 256}, device.data(), 2, 1000); });
  for (int step = 0; step < 3; ++step) stream.replay(graph);

  stream.download(values, device.data());
  std::cout << "values[999] = " << values[999] << '\n';  // 8 + 7 * 999
} catch (const thinbit::Exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
