#pragma once

// llama.cpp's chat templates and output parsers, from its common/ folder. See exception.h for what the try_ functions do.
//
// Requests and results are JSON. A result is valid until this thread's next call. `work` is a jinja::work_limit.

#include "llama.h"

#ifdef __cplusplus
extern "C" {
#endif

struct chat_template;
struct chat_parser;

// An empty source stands for the model's own.
struct chat_template * try_chat_template_init(const struct llama_model * model, const char * source, size_t work);
void chat_template_free(struct chat_template * templates);

// What llama.cpp has found that the template supports.
const char * try_chat_template_caps(const struct chat_template * templates);

// Runs the template with these variables and no others, and gives its output as a JSON string.
const char * try_chat_template_run(const struct chat_template * templates, const char * variables, size_t work);

// Gives the prompt, the grammar and the marks for a request, and sets *parser to the parser of its reply.
const char * try_chat_template_apply(const struct chat_template * templates, const char * request, size_t work, struct chat_parser ** parser);

// Gives the message in a generation prompt and its reply, or null in JSON if they are not in the template's format.
const char * try_chat_parse(const struct chat_parser * parser, const char * text, size_t length, bool is_partial);
void chat_parser_free(struct chat_parser * parser);

#ifdef __cplusplus
}
#endif
