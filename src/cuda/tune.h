#pragma once
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <vector>
namespace thinbit::cuda {
inline int tune(const char* name, int fallback) {
  char key[32]; snprintf(key, 32, "TB_%s", name); const char* value = std::getenv(key);
  return value ? std::atoi(value) : fallback;
}
struct Trace { unsigned long long* base = nullptr; std::vector<std::string> labels; };
inline Trace& trace() { static Trace t; return t; }
inline unsigned long long* trace_slot(std::string_view label) {
  auto& t = trace();
  if (!t.base || t.labels.size() >= 512) return nullptr;
  t.labels.emplace_back(label);
  return t.base + (t.labels.size() - 1) * 2048;
}
inline void dump_trace(const std::vector<unsigned long long>& t) {
  struct Sum { double lo[5]{}, hi[5]{}; int n = 0; };
  std::map<std::string, Sum> sums;
  unsigned long long previous = 0, first = 0;
  for (size_t k = 0; k < trace().labels.size(); ++k) {
    unsigned long long lo[5], hi[5];
    for (int i = 0; i < 5; ++i) {
      lo[i] = ~0ull, hi[i] = 0;
      for (int b = 0; b < 256; ++b) hi[i] = std::max(hi[i], t[k * 2048 + b * 8 + i]);
      for (int b = 0; b < 256; ++b) if (auto v = t[k * 2048 + b * 8 + i]; v + 400000 > hi[i]) lo[i] = std::min(lo[i], v);
    }
    if (k == 0) first = lo[0];
    if (k > 5) {
      Sum& s = sums[trace().labels[k]];
      ++s.n;
      for (int i = 0; i < 5; ++i) s.lo[i] += (long long)(lo[i] - previous), s.hi[i] += (long long)(hi[i] - previous);
    }
    previous = hi[4];
  }
  for (auto& [name, s] : sums) {
    printf("  %-9s", name.c_str());
    const char* what[] = {"start", "wait", "in", "mul", "end"};
    for (int i = 0; i < 5; ++i) printf(" %s %.1f/%.1f", what[i], s.lo[i] / s.n / 1e3, s.hi[i] / s.n / 1e3);
    puts("");
  }
  printf("  span %.1f us\n", (previous - first) / 1e3);
}
}
