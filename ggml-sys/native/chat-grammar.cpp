#include "chat-grammar.h"

#include "chat-peg-parser.h"
#include "json-schema-to-grammar.h"

using json = common_json;
using tags = common_chat_peg_builder;
using id   = common_peg_parser_id;

template <typename T, typename = void> constexpr bool has_child = false;
template <typename T> constexpr bool has_child<T, std::void_t<decltype(T::child)>> = true;

static std::vector<id> children(const common_peg_parser_variant & node) {
    return std::visit([](const auto & kind) -> std::vector<id> {
        using T = std::decay_t<decltype(kind)>;
        if constexpr (std::is_same_v<T, common_peg_sequence_parser> || std::is_same_v<T, common_peg_choice_parser>) {
            return kind.children;
        } else if constexpr (has_child<T>) {
            return { kind.child };
        }
        return {};
    }, node);
}

static bool has_tag(const common_peg_parser_variant & node, const char * tag) {
    const auto * tagged = std::get_if<common_peg_tag_parser>(&node);
    return tagged && tagged->tag == tag;
}

static std::string tagged_literal(const common_peg_arena & arena, id node) {
    const auto * literal = std::get_if<common_peg_literal_parser>(&arena.get(children(arena.get(node)).at(0)));
    return literal ? literal->literal : "";
}

struct spelling {
    std::string name;
    std::string gbnf;
    std::string end;  // the text after the string
};

// Spells an argument that is fixed text around one unquoted string. Returns false for any other.
static bool spell_argument(const common_peg_arena & arena, id at, const json & rules, spelling & argument) {
    const auto & node = arena.get(at);
    if (has_tag(node, tags::TOOL_ARG_NAME)) {
        argument.name = tagged_literal(arena, at);
    }
    if (has_tag(node, tags::TOOL_ARG_STRING_VALUE)) {
        argument.gbnf += " (" + rules.value(argument.name, "") + ")";
        argument.end.clear();
        return rules.contains(argument.name);
    }
    if (const auto * literal = std::get_if<common_peg_literal_parser>(&node)) {
        argument.gbnf += " " + gbnf_format_literal(literal->literal);
        argument.end += literal->literal;
        return true;
    }
    if (const auto * repeated = std::get_if<common_peg_repetition_parser>(&node)) {
        return std::holds_alternative<common_peg_space_parser>(arena.get(repeated->child));
    }
    const auto inside = children(node);
    return std::holds_alternative<common_peg_epsilon_parser>(node) || std::holds_alternative<common_peg_space_parser>(node) ||
           (!std::holds_alternative<common_peg_choice_parser>(node) && !inside.empty() &&
            std::all_of(inside.begin(), inside.end(), [&](id child) { return spell_argument(arena, child, rules, argument); }));
}

// Visits the parser in the order of the text, in which a tool's name comes before its arguments.
// Returns what ends an unquoted string.
static std::string narrow(common_peg_arena & arena, bool without_text, bool without_reasoning, const json & raw_strings) {
    std::vector<id>   todo = { arena.root() };
    std::vector<bool> seen(arena.size());
    std::string       tool, string_end;
    while (!todo.empty()) {
        const id at = todo.back();
        todo.pop_back();
        if (seen[at]) {
            continue;
        }
        seen[at] = true;

        auto &     node   = arena.get(at);
        const auto inside = children(node);
        spelling   argument;
        if ((without_text && has_tag(node, tags::CONTENT)) || (without_reasoning && has_tag(node, tags::REASONING))) {
            node = common_peg_space_parser{};
        } else if (has_tag(node, tags::TOOL_NAME)) {
            tool = tagged_literal(arena, at);
        } else if (has_tag(node, tags::TOOL_ARG) && raw_strings.contains(tool) &&
                   spell_argument(arena, at, raw_strings.at(tool), argument) && raw_strings.at(tool).contains(argument.name)) {
            node       = common_peg_gbnf_parser{ inside.at(0), "(" + argument.gbnf + ")" };
            string_end = argument.end;
        } else {
            todo.insert(todo.end(), inside.rbegin(), inside.rend());
        }
    }
    return string_end;
}

json chat_grammar(const common_chat_params & applied, const common_chat_templates_inputs & inputs, const json & wishes) {
    const bool has_schema = !inputs.json_schema.empty();
    // Some formats ignore the schema.
    if (has_schema && applied.grammar.empty()) {
        return { { "gbnf", json_schema_to_grammar(json::parse(inputs.json_schema)) }, { "start", "reply" } };
    }
    const bool is_required = inputs.tool_choice == COMMON_CHAT_TOOL_CHOICE_REQUIRED;
    const bool is_whole    = has_schema || is_required;
    const bool is_lazy     = !is_whole && !applied.grammar_triggers.empty();

    common_peg_arena arena = applied.parser;
    const auto string_end = narrow(arena, is_required, is_whole && wishes.at("without_reasoning").get<bool>(), wishes.at("raw_strings"));
    return {
        { "string_end", string_end },
        { "gbnf",       build_grammar([&](const common_grammar_builder & builder) { arena.build_grammar(builder, is_lazy); }) },
        { "start",      is_whole ? "generation_prompt" : is_lazy ? "trigger" : "call" },
    };
}
