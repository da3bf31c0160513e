#pragma once

#include <span>
#include <string>

#include "chat/conversation.h"
#include "chat/dialects/dialect.h"

// Tools for a template that knows none: they are described in the prompt, calls are tagged JSON in
// the assistant's text, and results are the user's.
namespace thinbit {

[[nodiscard]] Dialect generic_dialect();

/// Tells the model of the tools, and how to call one.
[[nodiscard]] std::string describe_tools(std::span<const Tool> tools, const Dialect& dialect);

/// Moves a message's calls into its content, and makes a tool's result a user's message.
void write_tools_as_text(Message& message);

}  // namespace thinbit
