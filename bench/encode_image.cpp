// Times a vision encoder, from pixels in host memory to rows in host memory. bench/encoders.py runs
// it beside transformers.
//
//     encode_image_bench PROJECTOR IMAGE DEVICE ROWS
//
// It writes the rows to the file ROWS as float32, and prints the times in milliseconds as JSON.

#include <algorithm>
#include <cstdio>
#include <exception>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/bytes.h"
#include "base/error.h"
#include "base/os/mapped_file.h"
#include "base/stopwatch.h"
#include "image/decode.h"
#include "service/vision_model.h"

namespace thinbit {
namespace {

constexpr std::size_t kRuns = 15;

std::vector<float> encode(VisionModel& model, RgbImage image) {
  return model.encode(std::move(image), [] { return true; }).value();
}

double median_milliseconds(VisionModel& model, const RgbImage& image) {
  std::vector<double> times;
  while (times.size() < kRuns) {
    RgbImage copy = image;
    const Stopwatch stopwatch;
    const std::vector<float> rows = encode(model, std::move(copy));
    times.push_back(1e3 * stopwatch.seconds());
  }
  std::ranges::sort(times);
  return times[kRuns / 2];
}

void run(const char* projector, const char* image_path, const char* device, const char* rows_path) {
  const BackendOptions options{.portable = cuda::portable_kernels_requested()};
  VisionModel model(read_projector(projector, {}), options);
  model.load(with_kernels(open_device(parse_device(device)), options, {}));
  const RgbImage image = decode_image(as_text(MappedFile(image_path).bytes()));

  const std::vector<float> rows = encode(model, image);
  if (!(std::ofstream(rows_path, std::ios::binary) << as_text(std::as_bytes(std::span(rows)))))
    fail("cannot write {}", rows_path);
  nlohmann::json report{{"device", model.backend().description()},
                        {"bytes", model.backend().memory_use().total()},
                        {"median", median_milliseconds(model, image)}};
  model.backend().start_profile();
  encode(model, image);
  for (const KernelTime& kernel : model.backend().stop_profile())
    report["kernels"][kernel.name] = 1e3 * kernel.seconds;
  std::puts(report.dump().c_str());
}

}  // namespace
}  // namespace thinbit

int main(int argc, char** argv) {
  try {
    if (argc != 5) thinbit::fail("usage: encode_image_bench PROJECTOR IMAGE DEVICE ROWS");
    thinbit::run(argv[1], argv[2], argv[3], argv[4]);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
