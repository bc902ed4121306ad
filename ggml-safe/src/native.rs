//! The border with C: engine logs, C++ exceptions and panics.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::ffi::{CStr, CString, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;
use std::sync::Once;

use ggml_sys as sys;

use crate::{Error, Result};

thread_local! {
    static FIRST_LOGGED_ERROR: RefCell<Option<String>> = const { RefCell::new(None) };
    static PANIC: Cell<Option<Box<dyn Any + Send>>> = const { Cell::new(None) };
}

/// Sends the native logs to `tracing`. Call before any native function that may log.
pub(crate) fn init() {
    static INIT: Once = Once::new();
    INIT.call_once(|| {
        // SAFETY: `log` takes no data and may be called from any thread. `Once` orders these
        // writes before this library's other native calls.
        unsafe {
            sys::ggml_log_set(Some(log), std::ptr::null_mut());
            #[cfg(feature = "llama")]
            sys::llama_log_set(Some(log), std::ptr::null_mut());
            #[cfg(feature = "whisper")]
            sys::whisper_log_set(Some(log), std::ptr::null_mut());
            sys::ggml_time_init();
            sys::ggml_sys_watch_host_memory();
        }
    });
}

unsafe extern "C" fn log(level: sys::ggml_log_level, message: *const c_char, _: *mut c_void) {
    callback((), || {
        // SAFETY: ggml passes a C string that is valid during the call.
        let message = || unsafe { string(message) }.trim_end().to_owned();
        match level {
            sys::GGML_LOG_LEVEL_ERROR => {
                tracing::error!(target: "ggml", "{}", message());
                // The thread's storage is gone if this comes from another thread-local's destructor.
                let _ = FIRST_LOGGED_ERROR.try_with(|first| {
                    first.borrow_mut().get_or_insert_with(message);
                });
            }
            sys::GGML_LOG_LEVEL_WARN => tracing::warn!(target: "ggml", "{}", message()),
            sys::GGML_LOG_LEVEL_INFO => tracing::debug!(target: "ggml", "{}", message()),
            _ => tracing::trace!(target: "ggml", "{}", message()),
        }
    });
}

/// Runs a native call, turning a C++ exception caught by a `try_` function into an error and
/// resuming any panic of a [`callback`]. Afterwards [`logged_error`] explains a failure.
pub(crate) fn call<T>(native: impl FnOnce() -> T) -> Result<T> {
    init();
    forget_errors();
    let result = native();
    // SAFETY: it returns null or a C string that lasts until this thread's next exception.
    let exception = unsafe { sys::ggml_sys_take_exception().as_ref().map(|message| string(message)) };
    if let Some(panic) = PANIC.take() {
        resume_unwind(panic);
    }
    exception.map_or(Ok(result), |message| Err(host_shortage().unwrap_or(Error::Engine(message))))
}

/// Runs Rust code that C has called. A panic waits until [`call`] returns, and C gets `on_panic`.
pub(crate) fn callback<T>(on_panic: T, body: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let _ = PANIC.try_with(|first| first.set(first.take().or(Some(panic))));
        on_panic
    })
}

pub(crate) fn forget_errors() {
    let _ = FIRST_LOGGED_ERROR.try_with(RefCell::take);
    // SAFETY: it takes nothing.
    unsafe { sys::ggml_sys_take_host_shortage() };
}

/// The error for the latest [`call`] on this thread, if the system refused it RAM.
pub(crate) fn host_shortage() -> Option<Error> {
    // SAFETY: it takes nothing.
    let needed = unsafe { sys::ggml_sys_take_host_shortage() } as u64;
    // llama.cpp catches some of C++'s own failures, and logs their name.
    let was_logged = FIRST_LOGGED_ERROR
        .try_with(|first| first.borrow().as_ref().is_some_and(|text| text.ends_with("std::bad_alloc")));
    (needed > 0 || was_logged == Ok(true))
        .then(|| Error::OutOfHostMemory { needed, available: crate::host::memory().free })
}

/// Why the latest [`call`] on this thread failed.
pub(crate) fn engine_error() -> Error {
    host_shortage().unwrap_or_else(|| Error::Engine(logged_error()))
}

/// The first error that the latest [`call`] on this thread logged, without its function's name.
pub(crate) fn logged_error() -> String {
    let message = FIRST_LOGGED_ERROR.take().unwrap_or_else(|| "no reason was given".to_owned());
    match message.split_once(": ") {
        Some((function, reason)) if !function.contains(' ') => reason.to_owned(),
        _ => message,
    }
}

/// Copies a C string. Null gives an empty one.
///
/// # Safety
///
/// `text` is null or points to a C string.
pub(crate) unsafe fn string(text: *const c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

pub(crate) fn c_path(path: &Path) -> Result<CString> {
    CString::new(path.as_os_str().as_bytes()).map_err(|nul| Error::io(path)(nul.into()))
}
