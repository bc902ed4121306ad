#include "exception.h"

#include "ggml-host.h"

#include <algorithm>
#include <cstdio>
#include <exception>
#include <new>
#include <utility>

// A fixed buffer, since the exception may be bad_alloc.
static thread_local char message[1024];
static thread_local bool caught = false;

static thread_local size_t shortage = 0;
static thread_local int    guards   = 0;

ggml_sys_guard::ggml_sys_guard() {
    guards++;
}

ggml_sys_guard::~ggml_sys_guard() {
    guards--;
}

void ggml_sys_watch_host_memory(void) {
    ggml_set_out_of_memory_callback([](size_t size, bool is_fatal) {
        shortage = size;
        if (is_fatal && guards > 0) {
            throw std::bad_alloc();
        }
    });
}

size_t ggml_sys_take_host_shortage(void) {
    return std::exchange(shortage, 0);
}

void ggml_sys_keep_current_exception() noexcept {
    try {
        throw;
    } catch (const std::exception & exception) {
        shortage = std::max<size_t>(shortage, dynamic_cast<const std::bad_alloc *>(&exception) != nullptr);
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
