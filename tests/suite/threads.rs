//! Several threads on one GPU.

use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use ggml_safe::{Context, Error, MIB, TranscribeOptions};

use crate::assert_fails;
use crate::support::{self, Models, bits, builder, card, recording, sized, synthetic, tokens};

fn cancel(_: f32) -> ControlFlow<()> {
    ControlFlow::Break(())
}

/// Panics without printing.
fn explode(_: f32) -> ControlFlow<()> {
    resume_unwind(Box::new("from a callback"))
}

#[test]
fn eight_threads_mixing_work_cancellation_panics_and_release_all_get_their_results() {
    let models = Models::toys();
    let (expected, budget) = models.reference(true);
    // Each of the other three whispers has a cuBLAS handle too, of up to 98 MiB, and its own captured graphs.
    let budget = budget + if support::device() == ggml_safe::Device::Sim { 0 } else { 3 * 120 * MIB };
    let gpu = builder()
        .budget(budget)
        .release_after(Duration::from_millis(1))
        .time_slice(Duration::from_millis(10))
        .build()
        .unwrap();
    let (speech, options) = (recording("turn-1"), TranscribeOptions::default());

    let listen = || {
        let mut whisper = support::load_whisper(&gpu, &models.whisper);
        assert_fails!(whisper.transcribe_with(&speech, &options, cancel), Error::Cancelled);
        assert!(catch_unwind(AssertUnwindSafe(|| whisper.transcribe_with(&speech, &options, explode))).is_err());
        for _ in 0..2 {
            assert_eq!(whisper.transcribe(&speech).unwrap().text(), expected[0].transcript);
            gpu.release().unwrap();
        }
    };
    let talk = || {
        let mut chat = models.load_chat(&gpu).unwrap();
        assert_fails!(chat.reply_with("Stop", cancel), Error::Cancelled);
        assert!(catch_unwind(AssertUnwindSafe(|| chat.reply_with("Panic", explode).map(drop))).is_err());
        for exchange in &expected {
            assert_eq!(chat.reply(&exchange.transcript).unwrap().text().unwrap(), exchange.reply);
            thread::sleep(Duration::from_millis(5));
        }
    };
    let ((), peak) = card::peak_during(&gpu, || {
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(listen);
                scope.spawn(talk);
            }
        });
    });
    assert!(peak <= budget, "{peak} passes {budget}");
}

#[test]
fn two_busy_models_that_do_not_fit_together_do_not_swap_on_every_token() {
    const STEPS: usize = 200;
    let (switches, start) = (Arc::new(AtomicUsize::new(0)), Barrier::new(2));
    let (count, builder) = (Arc::clone(&switches), builder().time_slice(Duration::from_secs(1)));
    let gpu = builder.on_switch(move |_| _ = count.fetch_add(1, Ordering::Relaxed)).build().unwrap();
    let generate = |context: &mut Context| {
        context.truncate(0);
        tokens(STEPS).into_iter().for_each(|token| _ = context.evaluate(&[token]).unwrap());
        bits(context.logits().unwrap())
    };
    let mut contexts = [(); 2].map(|()| support::load_llama(&gpu, synthetic("moe-toy")).context(sized(256)).unwrap());
    let expected = generate(&mut contexts[0]);
    let room = support::resident_bytes(&contexts[0]);
    gpu.set_budget(gpu.status().reserved + room + 4 * MIB).unwrap();

    thread::scope(|scope| {
        for context in &mut contexts {
            scope.spawn(|| {
                start.wait();
                assert!(generate(context) == expected);
            });
        }
    });
    assert!((1..STEPS / 4).contains(&switches.load(Ordering::Relaxed)), "{switches:?} switches");
}

#[test]
fn handles_are_owned_and_can_be_dropped_in_any_order_on_any_thread() {
    let support::Pair { gpu, whisper, mut chat } = Models::toys().load(support::gpu());
    drop(gpu);
    thread::spawn(move || drop(whisper)).join().unwrap();
    assert!(!thread::spawn(move || chat.reply("Hello").unwrap().text().unwrap()).join().unwrap().is_empty());
}
