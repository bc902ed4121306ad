#pragma once

// C++ exceptions must not reach Rust. A function named try_X calls X, and if that throws, it keeps the message
// for ggml_sys_take_exception and returns zero, NULL or false.

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

// The message of the exception that this thread caught since the last call, or NULL. Valid until it catches another.
const char * ggml_sys_take_exception(void);

// From now on, ggml throws inside a try_ function where it would abort for want of host memory.
void ggml_sys_watch_host_memory(void);

// The size of the allocation of host memory that failed on this thread since the last call, 1 if that is unknown, or 0.
size_t ggml_sys_take_host_shortage(void);

#ifdef __cplusplus
}

// Marks this thread as able to catch, while it lives.
struct ggml_sys_guard {
    ggml_sys_guard();
    ~ggml_sys_guard();
};

void ggml_sys_keep_current_exception() noexcept;

template <typename F> auto guarded(F call) noexcept -> decltype(call()) {
    const ggml_sys_guard guard;
    try {
        return call();
    } catch (...) {
        ggml_sys_keep_current_exception();
        return decltype(call())();
    }
}
#endif
