// Stands in for common/log.cpp, which prints from a thread of its own, and sends its messages to ggml's log.

#include "ggml-impl.h"
#include "log.h"

#include <cstdarg>

int common_log_get_verbosity_thold() {
    return LOG_LEVEL_WARN;
}

common_log * common_log_main() {
    return nullptr;
}

// They quote the conversation, so they are logged only for debugging.
void common_log_add(common_log *, ggml_log_level, const char * format, ...) {
    char    text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    ggml_log_internal(GGML_LOG_LEVEL_DEBUG, "%s", text);
}
