// Reads {"template", "requests"} as JSON, and prints a list with each request's prompt, or null where it is refused.
// A request has the fields of OpenAI's API, and enable_thinking.

#include "chat.h"
#include "log.h"

#include <iostream>

int main() {
    common_log_set_verbosity_thold(-1);
    const common_json job = common_json::parse(std::string(std::istreambuf_iterator<char>(std::cin), {}));

    common_json prompts = common_json::array();
    for (const auto & request : job.at("requests")) {
        try {
            const auto templates = common_chat_templates_init(nullptr, job.at("template"), "<s>", "</s>");

            common_chat_templates_inputs inputs;
            inputs.messages         = common_chat_msgs_parse_oaicompat(request.at("messages"));
            inputs.tools            = common_chat_tools_parse_oaicompat(request.at("tools"));
            inputs.enable_thinking  = request.at("enable_thinking").get<bool>();
            inputs.reasoning_format = COMMON_REASONING_FORMAT_DEEPSEEK;
            prompts.push_back(common_json(common_chat_templates_apply(templates.get(), inputs).prompt.str()));
        } catch (const std::exception &) {
            prompts.push_back(common_json());
        }
    }
    std::cout << prompts.dump();
}
