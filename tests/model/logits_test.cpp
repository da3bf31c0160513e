// Whole models against transformers in float32.

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/portable.h"
#include "convert/writer.h"
#include "formats/safetensors.h"
#include "logit_cases.h"
#include "model/model_file.h"
#include "support/backends.h"
#include "support/temp_dir.h"

namespace thinbit::test {
namespace {

/// Float weights lose precision only to the fp16 KV cache; the others take int8 activations.
constexpr double kFloatTolerance = 0.003;
/// On the GPU a delta net's products are in fp16 or tf32 too.
constexpr double kGpuHybridTolerance = 0.01;
constexpr double kQuantizedTolerance = 0.06;

std::vector<float> expected_logits(const std::string& name) {
  const SafetensorsFile file(name.starts_with("maple")
                                 ? "tests/model/fixtures/maple_logits.safetensors"
                                 : "tests/model/fixtures/logits.safetensors");
  return file.tensors().get(name).to_floats();
}

/// The larger, over the probed positions, of |actual - expected| / |expected|.
double relative_error(const std::vector<float>& actual, const std::vector<float>& expected) {
  const std::size_t vocabulary = expected.size() / kProbedPositions.size();
  double worst = 0;
  for (std::size_t start = 0; start < expected.size(); start += vocabulary) {
    double error = 0;
    double size = 0;
    for (std::size_t i = start; i < start + vocabulary; ++i) {
      error += std::pow(actual.at(i) - expected[i], 2);
      size += std::pow(expected[i], 2);
    }
    if (std::isnan(error)) return error;
    worst = std::max(worst, std::sqrt(error / size));
  }
  return worst;
}

/// How the probe's tokens are cut into batches, and how many other texts share those.
struct Way {
  std::size_t rows = 64;
  std::size_t others = 0;
};

/// As a prompt, token by token, and each of those among other sequences.
constexpr std::array kWays{Way{}, Way{1, 0}, Way{1, 2}, Way{23, 1}};

class Logits : public BackendTest {
 protected:
  /// At the probed positions, one after the other.
  static std::vector<float> compute(const std::filesystem::path& path,
                                    const LoadOptions& options = {}, Way way = {}) {
    const Model model = ModelFile(path, options).model();
    const std::size_t length = probe_tokens().size();
    const std::size_t sequences = way.others + 1;
    std::vector<std::int32_t> pages(ceil_div(length, kPageTokens));
    const auto backend = make_backend(
        model, {.sequences = sequences, .context = length, .pages = sequences * pages.size()});
    for (std::size_t sequence = 0; sequence < sequences; ++sequence) {
      std::iota(pages.begin(), pages.end(), static_cast<std::int32_t>(sequence * pages.size()));
      backend->set_pages(sequence, 0, pages);
    }

    std::vector<float> logits;
    std::size_t done = 0;
    for (const std::size_t probed : kProbedPositions) {
      std::size_t outputs = 0;
      while (done <= probed) {
        const std::size_t end = std::min(done + way.rows, probed + 1);
        outputs = run(*backend, way, std::exchange(done, end), end);
      }
      logits.resize(logits.size() + model.vocabulary);
      backend->read(model.logits, outputs - 1, std::span(logits).last(model.vocabulary));
    }
    return logits;
  }

  /// Computes those positions of every sequence, the probe's last. Returns the number of outputs.
  static std::size_t run(Backend& backend, Way way, std::size_t begin, std::size_t end) {
    std::vector<Row> rows;
    for (std::size_t sequence = 0; sequence <= way.others; ++sequence) {
      std::vector<TokenId> tokens = probe_tokens();
      if (sequence < way.others) std::ranges::reverse(tokens);
      backend.set_tokens(sequence, 0, tokens);  // over what was sampled
      for (std::size_t position = begin; position < end; ++position) {
        rows.push_back({static_cast<std::int32_t>(sequence), static_cast<std::int32_t>(position)});
      }
    }
    const bool decodes = way.rows == 1;
    const std::size_t outputs = decodes ? rows.size() : 1;
    backend.submit({.rows = rows, .outputs = outputs, .sample = decodes});
    backend.collect();
    return outputs;
  }

  void expect_close(const std::string& label, const std::vector<float>& actual,
                    const std::vector<float>& expected, double tolerance) {
    const double error = relative_error(actual, expected);
    RecordProperty(label, std::to_string(error));
    EXPECT_LE(error, tolerance) << label;
  }

  /// For a model whose matrices are floats, but for any packed experts.
  static double float_tolerance(const LogitCase& logit_case) {
    if (logit_case.model.expert_type == "mxfp4") return kQuantizedTolerance;
    const bool is_hybrid = logit_case.model.is_hybrid();
    return is_hybrid && is_cuda(GetParam()) ? kGpuHybridTolerance : kFloatTolerance;
  }

  void check_gguf(const LogitCase& logit_case,
                  std::span<const Way> ways = std::span(kWays).first(1)) {
    logit_case.gguf().write(dir / "model.gguf");
    const bool quantized = tensor_type(logit_case.model.type).layout.is_integer();
    for (const Way way : ways) {
      expect_close(fmt::format("{}_by_{}_among_{}", logit_case.name, way.rows, way.others),
                   compute(dir / "model.gguf", {}, way), expected_logits(logit_case.name),
                   quantized ? kQuantizedTolerance : float_tolerance(logit_case));
    }
  }

  void check_safetensors(const LogitCase& logit_case) {
    logit_case.hugging_face().write(dir.path());
    expect_close(logit_case.name, compute(dir.path()), expected_logits(logit_case.name),
                 float_tolerance(logit_case));
  }

  void check_every_use_of_folder(const LogitCase& logit_case) {
    check_safetensors(logit_case);
    const std::vector<float> expected = expected_logits(logit_case.name);
    expect_close(logit_case.name + "_quantised",
                 compute(dir.path(), {.quant = "q8_0", .threads = 2}), expected,
                 kQuantizedTolerance);
    convert::write(convert::make_plan(ModelFile(dir.path()), tensor_type("f32")), dir / "m.gguf");
    expect_close(logit_case.name + "_converted", compute(dir / "m.gguf"), expected,
                 float_tolerance(logit_case));
  }

  TempDir dir;
};

THINBIT_TEST_ON_EVERY_BACKEND(Logits);

TEST_P(Logits, EveryArchitectureFromGguf) {
  for (const LogitCase& logit_case : architecture_cases()) check_gguf(logit_case);
}

TEST_P(Logits, EveryArchitectureFromSafetensors) {
  for (const LogitCase& logit_case : architecture_cases()) check_safetensors(logit_case);
}

TEST_P(Logits, RopeScalingAtPositionOneAndPastTheOriginalContextFromGguf) {
  for (const LogitCase& logit_case : rope_cases()) check_gguf(logit_case);
}

TEST_P(Logits, RopeScalingAtPositionOneAndPastTheOriginalContextFromSafetensors) {
  for (const LogitCase& logit_case : rope_cases()) check_safetensors(logit_case);
}

TEST_P(Logits, HybridsFromGgufThroughPromptsDecodingAndBatches) {
  for (const LogitCase& logit_case : hybrid_cases()) check_gguf(logit_case, kWays);
}

TEST_P(Logits, HybridsFromSafetensors) {
  for (const LogitCase& logit_case : hybrid_cases()) check_safetensors(logit_case);
  expect_close("quantised", compute(dir.path(), {.quant = "q8_0", .threads = 2}),
               expected_logits(hybrid_cases().back().name), kQuantizedTolerance);
}

TEST_P(Logits, ExpertsFromGgufThroughPromptsDecodingAndBatches) {
  for (const LogitCase& logit_case : expert_cases()) check_gguf(logit_case, kWays);
}

TEST_P(Logits, ExpertsFromSafetensorsAsTheyAreQuantisedAndConverted) {
  for (const LogitCase& logit_case : expert_cases()) check_every_use_of_folder(logit_case);
}

TEST_P(Logits, FamiliesFromGgufThroughPromptsDecodingAndBatches) {
  for (const LogitCase& logit_case : family_cases()) check_gguf(logit_case, kWays);
}

TEST_P(Logits, FamiliesFromSafetensorsAsTheyAreQuantisedAndConverted) {
  for (const LogitCase& logit_case : family_cases()) check_every_use_of_folder(logit_case);
}

TEST_P(Logits, FamiliesFromTheConverterOfLlamaCpp) {
  for (const LogitCase& logit_case : converted_cases()) {
    expect_close(logit_case.name,
                 compute(fmt::format("tests/model/fixtures/converted/{}.gguf", logit_case.name)),
                 expected_logits(logit_case.name), float_tolerance(logit_case));
  }
}

TEST_P(Logits, RotatedModelsMatchTheirFoldedFormThroughPromptsDecodingAndBatches) {
  for (const LogitCase& logit_case : rotation_cases()) check_gguf(logit_case, kWays);
}

TEST_P(Logits, EveryTensorType) {
  for (const LogitCase& logit_case : type_cases()) check_gguf(logit_case);
}

TEST_P(Logits, SafetensorsQuantisedWhileLoading) {
  for (const LogitCase& logit_case : architecture_cases()) {
    logit_case.hugging_face().write(dir.path());
    expect_close(logit_case.name, compute(dir.path(), {.quant = "q8_0", .threads = 2}),
                 expected_logits(logit_case.name), kQuantizedTolerance);
  }
}

TEST_P(Logits, SafetensorsConvertedToGguf) {
  for (const auto& cases : {architecture_cases(), rope_cases(), hybrid_cases()}) {
    for (const LogitCase& logit_case : cases) {
      logit_case.hugging_face().write(dir.path());
      convert::write(convert::make_plan(ModelFile(dir.path()), tensor_type("f16")), dir / "m.gguf");
      expect_close(logit_case.name, compute(dir / "m.gguf"), expected_logits(logit_case.name),
                   float_tolerance(logit_case));
    }
  }
}

TEST(LogitCases, RopeSettingsDifferByFarMoreThanTheTolerance) {
  std::vector<std::string> names = {"qwen3"};
  for (const LogitCase& logit_case : rope_cases()) {
    for (const std::string& other : names) {
      EXPECT_GT(relative_error(expected_logits(logit_case.name), expected_logits(other)),
                10 * kFloatTolerance)
          << logit_case.name << " and " << other;
    }
    names.push_back(logit_case.name);
  }
}

}  // namespace
}  // namespace thinbit::test
