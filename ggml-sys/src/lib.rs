//! Raw bindings to one patched ggml, with llama.cpp and whisper.cpp built on it.
//!
//! Nothing here checks its arguments, and ggml aborts on bad ones: prefer `ggml-safe`. The C
//! headers document the functions. Where a function has a `try_` twin, call that one, because
//! the original can throw a C++ exception; [`ggml_sys_take_exception`] then gives its message.

pub use bindings::*;

#[allow(missing_docs, non_camel_case_types, non_snake_case, non_upper_case_globals)]
mod bindings {
    use libc::FILE;

    include!("bindings/ggml.rs");
    #[cfg(feature = "llama")]
    include!("bindings/llama.rs");
    #[cfg(feature = "sim")]
    include!("bindings/sim.rs");
    #[cfg(feature = "whisper")]
    include!("bindings/whisper.rs");
}

/// An upstream project in this build.
#[derive(Debug)]
pub struct Upstream {
    /// The project's name. llama.cpp also supplies ggml.
    pub name: &'static str,
    /// The crate that carries its source.
    pub package: &'static str,
    /// That crate's version.
    pub version: &'static str,
    /// The patches applied to it, in order.
    pub patches: &'static [&'static str],
}

/// What this build was made from.
pub const UPSTREAM: &[Upstream] = include!(concat!(env!("OUT_DIR"), "/upstream.rs"));
