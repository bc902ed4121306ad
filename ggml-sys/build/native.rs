//! Compiles and links the staged sources and our own C++.

use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result, bail};

use crate::{cuda, setting};

const LLAMA: bool = cfg!(feature = "llama");
const WHISPER: bool = cfg!(feature = "whisper");

pub fn build(staged: &Path, out: &Path) -> Result<()> {
    let sanitizer = setting("GGML_SYS_ASAN").map(|_| "-fsanitize=address");
    build_shim(staged, sanitizer);

    let switch = |on| if on { "ON" } else { "OFF" };
    let mut cmake = cmake::Config::new("native");
    cmake
        // The same optimised code under every cargo profile.
        .profile("Release")
        .no_default_flags(true)
        .build_target("engines")
        .define("LLAMA_TREE", staged.join("llama.cpp"))
        .define("WHISPER_TREE", staged.join("whisper.cpp"))
        .define("WITH_LLAMA", switch(LLAMA))
        .define("WITH_CHAT", switch(LLAMA))
        .define("WITH_WHISPER", switch(WHISPER))
        // See native/only-one-ggml.cpp.
        .cflag("-Dggml_print_objects=ggml_turns_print_objects")
        // Lets ccache share objects between output folders.
        .env("CCACHE_BASEDIR", out)
        // Upstream would record the commit of whichever repository encloses the output folder.
        .env("GIT_CEILING_DIRECTORIES", out);
    if let Some(flag) = sanitizer {
        cmake.cflag(flag).cxxflag(flag);
        println!("cargo::rustc-link-lib=asan");
    }
    configure_cpu(&mut cmake)?;
    if cfg!(feature = "cuda") {
        cuda::configure(&mut cmake)?;
    }
    link(&cmake.build().join("build"))
}

fn configure_cpu(cmake: &mut cmake::Config) -> Result<()> {
    let is_cross = env::var("HOST")? != env::var("TARGET")?;
    let (native, avx2) = match setting("GGML_SYS_CPU").as_deref() {
        None if is_cross => ("OFF", "OFF"),
        None | Some("native") => ("ON", "OFF"),
        Some("avx2") => ("OFF", "ON"),
        Some("baseline") => ("OFF", "OFF"),
        Some(other) => bail!("GGML_SYS_CPU is {other:?}; it takes native, avx2 or baseline"),
    };
    cmake.define("GGML_NATIVE", native);
    for extension in ["GGML_SSE42", "GGML_AVX", "GGML_AVX2", "GGML_BMI2", "GGML_FMA", "GGML_F16C"] {
        cmake.define(extension, avx2);
    }
    Ok(())
}

fn build_shim(staged: &Path, sanitizer: Option<&str>) {
    let mut shim = cc::Build::new();
    shim.cpp(true).std("c++17").opt_level(2).debug(false).flags(sanitizer).flag("-Wno-unused-function");
    shim.includes(
        ["llama.cpp/ggml/include", "llama.cpp/ggml/src", "llama.cpp/include", "llama.cpp/src", "whisper.cpp/include"]
            .map(|folder| staged.join(folder)),
    );
    let files = [
        ("exception", true),
        ("ggml-shim", true),
        ("only-one-ggml", true),
        ("llama-shim", LLAMA),
        ("whisper-shim", WHISPER),
    ];
    for (name, wanted) in files {
        if wanted {
            shim.file(format!("native/{name}.cpp"));
        }
    }
    if cfg!(feature = "sim") {
        shim.file(staged.join("llama.cpp/ggml/tests/device/sim.cpp"));
    }
    shim.link_lib_modifier("+whole-archive").compile("ggml-shim");
}

/// CMake lists the libraries by path, each before those that it needs.
fn link(build: &Path) -> Result<()> {
    for library in fs::read_to_string(build.join("libraries.txt"))?.lines().map(Path::new) {
        let name = library.file_stem().and_then(|stem| stem.to_str()?.strip_prefix("lib"));
        let (folder, name) =
            library.parent().zip(name).with_context(|| format!("cannot link {}", library.display()))?;
        println!("cargo::rustc-link-search=native={}", folder.display());
        println!("cargo::rustc-link-lib={}={name}", if library.starts_with(build) { "static" } else { "dylib" });
    }
    Ok(())
}
