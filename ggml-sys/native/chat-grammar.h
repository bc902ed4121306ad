#pragma once

#include "chat.h"

// The GBNF grammar of a reply that has a schema or can call tools, and where it starts to apply.
//
// It is llama.cpp's, made stricter. A reply that must call a tool has no text, and there is a grammar also where llama.cpp
// knows no trigger. The wishes are without_reasoning, and raw_strings[tool][parameter]: the GBNF of a string, for formats
// that write it without quotes.
common_json chat_grammar(const common_chat_params & applied, const common_chat_templates_inputs & inputs, const common_json & wishes);
