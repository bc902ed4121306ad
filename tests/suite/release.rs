//! Holding nothing until it is needed, and giving it all back.

use std::thread;
use std::time::Duration;

use ggml_safe::{
    ContextOptions, Error, Gpu, Llama, LlamaOptions, MIB, ModelFacts, Resident, Whisper, WhisperOptions, sys,
};

use crate::assert_fails;
use crate::support::card::{self, Hog};
use crate::support::{self, Models, bits, builder, cpu, gpu, recording, tokens, wait_until};

#[track_caller]
fn assert_released(gpu: &Gpu, after: &str) {
    assert!(!card::is_awake(gpu) && !gpu.status().awake, "awake after {after}");
    assert!(card::held(gpu) <= 16 * MIB, "{} bytes held after {after}", card::held(gpu));
}

#[test]
fn looking_estimating_and_running_on_the_cpu_create_no_context() {
    let (models, gpu) = (Models::toys(), gpu());
    assert_released(&gpu, "opening");
    assert!(ggml_safe::devices().unwrap().iter().all(|info| info.memory.free > 0 && !info.description.is_empty()));
    assert_released(&gpu, "listing");
    ModelFacts::read(&models.llm).unwrap();
    Llama::fit(&gpu, &models.llm, &LlamaOptions::default(), &ContextOptions::default()).unwrap();
    assert_released(&gpu, "fitting");
    Whisper::estimate(&gpu, &models.whisper, &WhisperOptions::default()).unwrap();
    assert_released(&gpu, "estimating");
    models.load(cpu()).exchange(1).unwrap();
    assert_released(&gpu, "running on the CPU");
}

fn assert_release_keeps_the_conversation(is_paged: bool) {
    let models = Models::toys();
    let (expected, _) = models.reference(is_paged);
    let mut pair = models.load(builder().virtual_memory(is_paged).build().unwrap());
    let gpu = pair.gpu.clone();
    for (expected, turn) in expected.iter().zip(1..) {
        assert_eq!(&pair.exchange(turn).unwrap(), expected);
        assert!(card::is_awake(&gpu) && card::held(&gpu) > 16 * MIB);
        gpu.release().unwrap();
        assert_released(&gpu, "releasing");
    }
    assert_eq!(pair.whisper.footprint().resident, 0);
    pair.chat.save(tempfile::tempdir().unwrap().path().join("chat")).unwrap();
    assert_eq!(pair.whisper.transcribe(&support::audio(&[0.0; 16_000])).unwrap().text(), "");
    assert_released(&gpu, "status, saving and silence");
    drop(pair);
    assert_released(&gpu, "dropping parked models");
}

#[test]
fn release_gives_everything_back_and_keeps_the_conversation() {
    assert_release_keeps_the_conversation(true);
}

#[test]
fn release_works_without_virtual_memory() {
    assert_release_keeps_the_conversation(false);
}

#[test]
fn another_process_can_have_the_released_memory() {
    let mut pair = Models::toys().load(builder().budget(support::budget_with(450 * MIB)).build().unwrap());
    pair.exchange(1).unwrap();
    let (held, mut hog) = (card::held(&pair.gpu), Hog::leaving(&pair.gpu, 0));
    assert!(!hog.grow(held - 8 * MIB));
    pair.gpu.release().unwrap();
    assert!(hog.grow(held - 8 * MIB));
    assert!(!card::is_awake(&pair.gpu));
}

#[test]
fn waking_creates_only_the_context() {
    assert_fails!(builder().budget(MIB).build().unwrap().wake(), Error::OverBudget { available: MIB, .. });
    let gpu = gpu();
    gpu.wake().unwrap();
    assert!(card::is_awake(&gpu) && gpu.status().residents.is_empty());
    gpu.release().unwrap();
    assert_released(&gpu, "releasing");
}

#[test]
fn without_the_promise_release_keeps_the_context() {
    let mut pair = Models::toys().load(Gpu::builder().device(support::device()).build().unwrap());
    pair.exchange(1).unwrap();
    pair.gpu.release().unwrap();
    assert!(card::is_awake(&pair.gpu));
    assert!(pair.gpu.status().residents.iter().all(|(_, footprint)| footprint.resident == 0));
    drop(pair);
    // Dropping one that has the promise leaves the card as the next test expects it.
    drop(gpu());
}

#[test]
fn reset_refuses_while_anything_is_resident() {
    let mut pair = Models::toys().load(gpu());
    let before = pair.exchange(1).unwrap();
    // SAFETY: the device is alive, and it must refuse.
    assert!(!unsafe { sys::ggml_backend_dev_reset(pair.gpu.as_ptr()) });
    pair.chat.set_messages(Vec::new());
    assert_eq!(pair.exchange(1).unwrap().transcript, before.transcript);
}

#[test]
fn an_idle_device_is_released_unless_a_model_is_pinned() {
    let mut pair = Models::toys().load(builder().release_after(Duration::from_millis(30)).build().unwrap());
    pair.whisper.pin().unwrap();
    pair.exchange(1).unwrap();
    wait_until(|| support::resident_bytes(pair.chat.context()) == 0);
    assert!(card::is_awake(&pair.gpu) && pair.whisper.footprint().resident > 0);

    pair.whisper.unpin();
    wait_until(|| !pair.gpu.status().awake);
    assert_released(&pair.gpu, "idling");
    let second = pair.exchange(2).unwrap();
    assert!(second.evaluated < second.prompt_tokens);
}

#[test]
fn a_failed_wake_is_a_named_error_and_can_be_retried() {
    let models = Models::toys();
    let (expected, _) = models.reference(true);
    let mut pair = models.load(gpu());
    pair.exchange(1).unwrap();
    pair.gpu.release().unwrap();

    let hog = Hog::leaving(&pair.gpu, 4 * MIB);
    let name = pair.gpu.device().to_string();
    assert_fails!(pair.exchange(2), Error::OutOfDeviceMemory { device, .. } if device == name);
    assert_fails!(pair.chat.reply("Hello"), Error::OutOfDeviceMemory { .. });
    assert_fails!(pair.whisper.restore(), Error::OutOfDeviceMemory { .. });
    drop(hog);
    assert_eq!(pair.exchange(2).unwrap().reply, expected[1].reply);
    assert!(card::is_awake(&pair.gpu));
}

/// Prompts, transcribes and releases, every other time on a new thread, and calls `after` between cycles.
pub fn run_cycles(gpu: &Gpu, models: &Models, flash_attention: bool, cycles: usize, mut after: impl FnMut(usize)) {
    let mut whisper = Whisper::load(gpu, &models.whisper, WhisperOptions { flash_attention, threads: None }).unwrap();
    let options = ContextOptions { flash_attention: Some(flash_attention), ..support::sized(1024) };
    let mut context = support::load_llama(gpu, &models.llm).context(options).unwrap();
    let (speech, mut first) = (recording("turn-1"), None);
    for cycle in 0..cycles {
        let mut run = || {
            context.truncate(0);
            let llama = bits(context.evaluate(&tokens(512)).unwrap());
            let transcript = whisper.transcribe(&speech).unwrap();
            let heard = bits(whisper.window(&speech).unwrap().logits_after(&tokens(8)).unwrap());
            gpu.release().unwrap();
            (llama, transcript, heard)
        };
        let result = if cycle % 2 == 0 { run() } else { thread::scope(|scope| scope.spawn(run).join().unwrap()) };
        assert!(result == *first.get_or_insert_with(|| result.clone()), "cycle {cycle} differs");
        assert_released(gpu, "a cycle");
        after(cycle);
    }
}

#[test]
fn cycles_of_work_and_release_repeat_exactly() {
    for flash_attention in [true, false] {
        run_cycles(&gpu(), &Models::toys(), flash_attention, 3, |_| {});
    }
}
