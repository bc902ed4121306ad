//! Maintenance commands that share the build script's way of finding and patching the sources.

#[cfg(feature = "bindgen")]
mod bindings;
#[path = "../../ggml-sys/build/sources.rs"]
mod sources;
#[path = "../../ggml-sys/build/staging.rs"]
mod staging;

use std::path::Path;

use anyhow::{Context, Result, bail};

const USAGE: &str = "usage: xtask locate TREE | stage FOLDER | bindings STAGED FOLDER";

fn main() -> Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("no workspace")?;
    let (package, scratch) = (root.join("ggml-sys"), root.join("target/locate"));
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["locate", tree] => {
            let upstream = sources::ALL.into_iter().find(|upstream| upstream.tree == *tree).context("unknown tree")?;
            println!("{}", upstream.locate(&package, &scratch)?.display());
        }
        ["stage", folder] => {
            for upstream in sources::ALL {
                let tree = staging::Tree::to_compile(upstream, &package, &scratch)?;
                tree.write(&Path::new(folder).join(upstream.tree))?;
            }
        }
        #[cfg(feature = "bindgen")]
        ["bindings", staged, folder] => bindings::write(Path::new(staged), &package.join("native"), Path::new(folder))?,
        _ => bail!(USAGE),
    }
    Ok(())
}
