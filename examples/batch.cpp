// batch MODEL PROMPT...: answers several prompts, which the engine computes together.
#include <iostream>
#include <thinbit/engine.hpp>
#include <vector>

int main(int argc, char** argv) try {
  if (argc < 3) {
    std::cerr << "usage: " << argv[0] << " MODEL PROMPT...\n";
    return 2;
  }
  thinbit::Model model(argv[1], {.context = 4096});
  std::cerr << model.info().notices << "on " << model.info().device << '\n';
  thinbit_sampling greedy = model.sampling();
  greedy.temperature = 0;

  std::vector<thinbit::Stream> replies;
  for (const char* prompt : std::span(argv + 2, argv + argc)) {
    const thinbit_message question[] = {{.role = "user", .content = prompt}};
    replies.push_back(model.chat(question, {.max_tokens = 128, .sampling = &greedy}));
  }
  for (thinbit::Stream& reply : replies) std::cout << reply.read() << '\n';
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
