#include "exception.h"

#include <cstdio>
#include <exception>

// A fixed buffer, since the exception may be bad_alloc.
static thread_local char message[1024];
static thread_local bool caught = false;

void ggml_sys_keep_current_exception() noexcept {
    try {
        throw;
    } catch (const std::exception & exception) {
        snprintf(message, sizeof(message), "%s", exception.what());
    } catch (...) {
        snprintf(message, sizeof(message), "unknown C++ exception");
    }
    caught = true;
}

const char * ggml_sys_take_exception(void) {
    const char * result = caught ? message : nullptr;
    caught = false;
    return result;
}
