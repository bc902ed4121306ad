#pragma once

// C++ exceptions must not reach Rust. A function named try_X calls X, and if that throws, it keeps the message
// for ggml_sys_take_exception and returns zero, NULL or false.

#ifdef __cplusplus
extern "C" {
#endif

// The message of the exception that this thread caught since the last call, or NULL. Valid until it catches another.
const char * ggml_sys_take_exception(void);

#ifdef __cplusplus
}

void ggml_sys_keep_current_exception() noexcept;

template <typename F> auto guarded(F call) noexcept -> decltype(call()) {
    try {
        return call();
    } catch (...) {
        ggml_sys_keep_current_exception();
        return decltype(call())();
    }
}
#endif
