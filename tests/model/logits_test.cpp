// Whole models against transformers in float32.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/portable.h"
#include "formats/safetensors.h"
#include "logit_cases.h"
#include "model/model_file.h"
#include "support/backends.h"
#include "support/temp_dir.h"

namespace thinbit::test {
namespace {

/// Float weights lose precision only to the fp16 KV cache; the others take int8 activations.
constexpr double kFloatTolerance = 0.003;
constexpr double kQuantizedTolerance = 0.06;

std::vector<float> expected_logits(const std::string& name) {
  return SafetensorsFile("tests/model/fixtures/logits.safetensors").tensors().get(name).to_floats();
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

class Logits : public BackendTest {
 protected:
  /// At the probed positions, one after the other.
  static std::vector<float> compute(const std::filesystem::path& path,
                                    const LoadOptions& options = {}) {
    const Model model = ModelFile(path, options).model();
    const std::vector<TokenId> tokens = probe_tokens();
    std::vector<std::int32_t> pages(ceil_div(tokens.size(), kPageTokens));
    std::iota(pages.begin(), pages.end(), 0);
    const Capacity capacity{.context = tokens.size(), .pages = pages.size()};
    const auto backend = make_backend(model, capacity);
    backend->set_tokens(0, 0, tokens);
    backend->set_pages(0, 0, pages);

    std::vector<float> logits;
    std::vector<Row> rows;
    for (std::size_t position = 0; position < tokens.size(); ++position) {
      rows.push_back({0, static_cast<std::int32_t>(position)});
      const bool probed = std::ranges::count(kProbedPositions, position) != 0;
      if (!probed && rows.size() < capacity.rows) continue;
      backend->submit({.rows = rows, .outputs = probed ? 1U : 0U});
      backend->collect();
      if (probed) {
        logits.resize(logits.size() + model.vocabulary);
        backend->read(model.logits, 0, std::span(logits).last(model.vocabulary));
      }
      rows.clear();
    }
    return logits;
  }

  void expect_close(const std::string& label, const std::vector<float>& actual,
                    const std::vector<float>& expected, double tolerance) {
    const double error = relative_error(actual, expected);
    RecordProperty(label, std::to_string(error));
    EXPECT_LE(error, tolerance) << label;
  }

  void check_gguf(const LogitCase& logit_case) {
    logit_case.gguf().write(dir / "model.gguf");
    const bool quantized = tensor_type(logit_case.model.type).layout.is_integer();
    expect_close(logit_case.name, compute(dir / "model.gguf"), expected_logits(logit_case.name),
                 quantized ? kQuantizedTolerance : kFloatTolerance);
  }

  void check_safetensors(const LogitCase& logit_case) {
    logit_case.hugging_face().write(dir.path());
    expect_close(logit_case.name, compute(dir.path()), expected_logits(logit_case.name),
                 kFloatTolerance);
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
