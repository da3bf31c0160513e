#pragma once

#include <span>
#include <vector>

#include "chat/conversation.h"
#include "chat/template_traits.h"

namespace thinbit {

/// The messages in roles and an order that the template accepts. Nothing moves forward in the
/// conversation, so that a longer one starts with the same text. Fails on an unknown role.
[[nodiscard]] std::vector<Message> normalise_history(std::span<const Message> messages,
                                                     const TemplateTraits& traits);

/// Describes the tools at the start of a normalised history, for a template that does not.
void add_tool_list(std::span<const Tool> tools, const TemplateTraits& traits,
                   std::vector<Message>& history);

}  // namespace thinbit
