// Writes each case as NAME/ and NAME.gguf under the given folder, and prints what to run them on.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdio>
#include <exception>

#include "../logit_cases.h"

int main(int argc, char** argv) try {
  using namespace thinbit::test;
  if (argc != 2) {
    std::fputs("usage: write_logit_cases FOLDER\n", stderr);
    return 2;
  }
  const std::filesystem::path folder = argv[1];
  for (const auto& cases : {architecture_cases(), rope_cases(), hybrid_cases(), expert_cases(),
                            family_cases(), converted_cases(), rotation_cases(), type_cases()}) {
    for (const LogitCase& logit_case : cases) {
      logit_case.hugging_face().write(folder / logit_case.name);
      logit_case.gguf().write(folder / (logit_case.name + ".gguf"));
    }
  }
  fmt::print(R"({{"tokens": {}, "positions": {}}})", probe_tokens(), kProbedPositions);
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
