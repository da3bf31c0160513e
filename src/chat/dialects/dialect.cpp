#include "chat/dialects/dialect.h"

#include <utility>

#include "chat/dialects/generic.h"

namespace thinbit {

Dialect find_dialect(const TemplateSample& sample) {
  for (const auto find : {find_harmony, find_muse, find_gemma4, find_mistral, find_deepseek,
                          find_glm, find_xml, find_tagged_json, find_bare_json}) {
    if (std::optional<Dialect> dialect = find(sample)) return *std::move(dialect);
  }
  return generic_dialect();
}

}  // namespace thinbit
