#include "chat-shim.h"

#include "chat-grammar.h"
#include "chat.h"
#include "exception.h"

using json = common_json;

struct chat_template {
    common_chat_templates_ptr templates;
};

struct chat_parser {
    common_chat_parser_params params;
};

static const char * keep(const json & result) {
    static thread_local std::string text;
    text = result.dump_safe();
    return text.c_str();
}

template <typename F> static auto limited(size_t work, F call) {
    return guarded([&] {
        const jinja::work_limit limit(work);
        auto result = call();
        if (limit.is_exceeded()) {
            throw std::runtime_error("the template does too much work, or is nested too deeply");
        }
        return result;
    });
}

chat_template * try_chat_template_init(const llama_model * model, const char * source, size_t work) {
    return limited(work, [&] { return std::make_unique<chat_template>(chat_template{ common_chat_templates_init(model, source) }); }).release();
}

void chat_template_free(chat_template * templates) {
    delete templates;
}

const char * try_chat_template_caps(const chat_template * templates) {
    return guarded([&] { return keep(common_chat_templates_get_caps(templates->templates.get())); });
}

const char * try_chat_template_run(const chat_template * templates, const char * variables, size_t work) {
    return limited(work, [&] {
        const jinja::program program = jinja::parse_from_tokens(jinja::lexer().tokenize(common_chat_templates_source(templates->templates.get())));
        jinja::context context;
        jinja::global_from_json(context, json::parse(variables), false);
        return keep(json(jinja::runtime::gather_string_parts(jinja::runtime(context).execute(program))->as_string().str()));
    });
}

static common_chat_templates_inputs inputs_of(const json & request) {
    common_chat_templates_inputs inputs;
    inputs.messages            = common_chat_msgs_parse_oaicompat(request.at("messages"));
    inputs.tools               = common_chat_tools_parse_oaicompat(request.at("tools"));
    inputs.tool_choice         = common_chat_tool_choice_parse_oaicompat(request.at("tool_choice"));
    inputs.parallel_tool_calls = request.at("parallel_tool_calls").get<bool>();
    inputs.json_schema         = request.at("schema").is_null() ? "" : request.at("schema").dump();
    inputs.enable_thinking     = request.at("enable_thinking").get<bool>();
    inputs.reasoning_format    = COMMON_REASONING_FORMAT_DEEPSEEK;
    for (const auto & [name, value] : request.at("variables").items()) {
        inputs.chat_template_kwargs[name] = value.dump();
    }
    return inputs;
}

// A template whose replies llama.cpp cannot analyse still serves for plain text.
static common_chat_params apply(const chat_template & templates, common_chat_templates_inputs inputs) {
    try {
        return common_chat_templates_apply(templates.templates.get(), inputs);
    } catch (const std::invalid_argument &) {
        if (inputs.tool_choice != COMMON_CHAT_TOOL_CHOICE_NONE) {
            throw;
        }
    }
    inputs.force_pure_content = true;
    return common_chat_templates_apply(templates.templates.get(), inputs);
}

const char * try_chat_template_apply(const chat_template * templates, const char * request_text, size_t work, chat_parser ** parser) {
    auto made = std::make_unique<chat_parser>();
    const char * result = limited(work, [&] {
        const json request = json::parse(request_text);
        const auto inputs  = inputs_of(request);
        auto       applied = apply(*templates, inputs);

        json parts = json::array(), triggers = json::array();
        for (const auto & part : applied.prompt.parts) {
            parts.push_back({ { "text", part.text }, { "is_input", part.is_input } });
        }
        for (const auto & trigger : applied.grammar_triggers) {
            triggers.push_back(json(trigger.type == COMMON_GRAMMAR_TRIGGER_TYPE_WORD ? regex_escape(trigger.value) : trigger.value));
        }
        const json result = {
            { "parts",             parts },
            { "generation_prompt", applied.generation_prompt },
            { "grammar",           request.contains("grammar") ? chat_grammar(applied, inputs, request.at("grammar")) : json() },
            { "triggers",          triggers },
            { "preserved",         applied.preserved_tokens },
            { "stops",             applied.additional_stops },
            { "reasons",           applied.supports_thinking },
            { "reasoning_start",   applied.thinking_start_tag },
            { "reasoning_ends",    applied.thinking_end_tags },
        };
        made->params.format = applied.format;
        made->params.parser = std::move(applied.parser);
        return keep(result);
    });
    *parser = result ? made.release() : nullptr;
    return result;
}

const char * try_chat_parse(const chat_parser * parser, const char * text, size_t length, bool is_partial) {
    return guarded([&] {
        common_chat_msg message;
        try {
            message = common_chat_parse(common_chat_input(std::string(text, length)), is_partial, parser->params);
        } catch (const std::runtime_error &) {
            return keep(json());
        } catch (const common_peg_recursion_error &) {
            return keep(json());
        }
        json calls = json::array();
        for (const auto & call : message.tool_calls) {
            calls.push_back({ { "id", call.id }, { "name", call.name }, { "arguments", call.arguments } });
        }
        return keep({ { "text", message.content }, { "reasoning", message.reasoning_content }, { "calls", calls } });
    });
}

void chat_parser_free(chat_parser * parser) {
    delete parser;
}
