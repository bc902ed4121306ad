//! The budget for RAM, and weights that are read from their files again.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use ggml_safe::{Context, Error, Gpu, Resident};

use crate::assert_fails;
use crate::support::{self, bits, budget_with, builder, gpu, resident_bytes, sized, synthetic, tokens, wait_until};

fn load(gpu: &Gpu, path: &Path) -> Context {
    support::load_llama(gpu, path).context(sized(64)).unwrap()
}

fn run(context: &mut Context) -> ggml_safe::Result<Vec<u32>> {
    context.truncate(0);
    let logits = bits(context.evaluate(&tokens(4))?);
    context.truncate(0);
    Ok(logits)
}

fn copy(folder: &Path, name: &str) -> PathBuf {
    fs::copy(synthetic("llama-toy"), folder.join(name)).unwrap();
    folder.join(name)
}

/// One bit of a weight, and not the file's time.
fn change(path: &Path) {
    let (file, mut byte) = (File::options().read(true).write(true).open(path).unwrap(), [0]);
    let before = file.metadata().unwrap();
    file.read_exact_at(&mut byte, before.len() / 2).unwrap();
    file.write_all_at(&[byte[0] ^ 1], before.len() / 2).unwrap();
    file.set_modified(before.modified().unwrap()).unwrap();
}

#[test]
fn models_rotate_within_both_budgets_and_those_in_use_get_the_copies() {
    let folder = tempfile::tempdir().unwrap();
    let mut alone = load(&gpu(), &synthetic("llama-toy"));
    let (expected, room, weights) =
        (run(&mut alone).unwrap(), resident_bytes(&alone), alone.model().footprint().resident);
    // The caches cannot be read from a file, and take whole pages.
    let ram = 2 * weights + 5 * alone.footprint().resident.min(2 << 20);
    drop(alone);

    let gpu = builder().budget(budget_with(room + room / 8)).host_budget(ram).build().unwrap();
    let mut contexts: Vec<_> = (0..5).map(|index| load(&gpu, &copy(folder.path(), &index.to_string()))).collect();
    for index in [0, 1, 2, 3, 4, 0, 1, 2, 3, 4, 2, 3, 2, 3, 2, 3] {
        assert!(run(&mut contexts[index]).unwrap() == expected);
        let status = gpu.status();
        assert!(status.peak <= status.budget && status.host <= ram, "{status:?}");
        assert!(gpu.simulator().is_none_or(|simulator| simulator.stats().pinned <= ram + (16 << 20)));
    }
    wait_until(|| contexts[2].model().footprint().host >= weights - contexts[2].model().footprint().resident);
}

#[test]
fn weights_that_are_read_from_their_file_get_a_copy_on_the_way() {
    let (folder, gpu) = (tempfile::tempdir().unwrap(), gpu());
    let mut context = load(&gpu, &copy(folder.path(), "model.gguf"));
    let (expected, weights) = (run(&mut context).unwrap(), context.model().footprint().resident);
    gpu.set_budget(budget_with(resident_bytes(&context) * 9 / 8)).unwrap();

    let mut other = load(&gpu, &copy(folder.path(), "other.gguf"));
    run(&mut other).unwrap();
    let missing = weights - context.model().footprint().resident;
    assert!(missing > weights / 2 && run(&mut context).unwrap() == expected);
    assert!(context.model().footprint().host >= missing);
}

#[test]
fn a_file_that_has_changed_is_an_error_until_it_is_put_right_and_one_that_was_replaced_is_none() {
    let (folder, gpu) = (tempfile::tempdir().unwrap(), builder().host_budget(0).build().unwrap());
    let path = copy(folder.path(), "model.gguf");
    let mut context = load(&gpu, &path);
    let expected = run(&mut context).unwrap();

    context.model().park().unwrap();
    change(&path);
    assert_fails!(run(&mut context), Error::InvalidFile { path: named, reason } if named == path && reason.contains("changed"));
    change(&path);
    assert!(run(&mut context).unwrap() == expected);

    let mut context = load(&gpu, &path);
    fs::remove_file(&path).and_then(|()| fs::write(&path, "another")).unwrap();
    context.model().park().unwrap();
    assert!(run(&mut context).unwrap() == expected);
}

#[test]
fn weights_are_copied_out_if_their_file_was_written_to_while_they_were_resident() {
    let (folder, gpu) = (tempfile::tempdir().unwrap(), gpu());
    let path = copy(folder.path(), "model.gguf");
    let mut context = load(&gpu, &path);
    let expected = run(&mut context).unwrap();

    fs::write(&path, "").unwrap();
    let budget = gpu.status().budget;
    gpu.set_budget(gpu.status().reserved).and_then(|()| gpu.set_budget(budget)).unwrap();
    assert!(resident_bytes(&context) == 0 && run(&mut context).unwrap() == expected);
}
