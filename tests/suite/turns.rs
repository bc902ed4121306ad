//! Two models within a budget that holds one.

use std::sync::{Arc, Mutex};

use ggml_safe::graph::Network;
use ggml_safe::sim::Faults;
use ggml_safe::{DType, Error, MIB, Resident, Switch};

use crate::assert_fails;
use crate::support::{self, Exchange, Models, budget_with, builder, card, recording};

/// Holds the sample conversation in turns, checks it against the one with no budget, and returns it.
pub fn assert_takes_turns(models: &Models, is_paged: bool) -> Vec<Exchange> {
    let (expected, budget) = models.reference(is_paged);
    let switches = Arc::new(Mutex::new(Vec::<Switch>::new()));
    let record = Arc::clone(&switches);
    let builder = builder().budget(budget).virtual_memory(is_paged);
    let gpu = builder.on_switch(move |switch| record.lock().unwrap().push(switch.clone())).build().unwrap();

    let ((), peak) = card::peak_during(&gpu, || {
        let mut pair = models.load(gpu.clone());
        for (expected, turn) in expected.iter().zip(1..) {
            switches.lock().unwrap().clear();
            assert_eq!(&pair.exchange(turn).unwrap(), expected);
            let switches = switches.lock().unwrap();
            // Loading may have left whisper in place for the first turn.
            for model in [pair.chat.name(), pair.whisper.name()].into_iter().take(turn) {
                // On CUDA the toys' scratch is so large that making room may take no weights.
                let must_copy = is_paged && gpu.simulator().is_some();
                assert!(
                    switches.iter().any(|switch| switch.to == model && (switch.bytes_in > 0 || !must_copy)),
                    "{model}: {switches:?}"
                );
            }
        }
    });
    assert!(peak <= budget, "{peak} passes {budget}");
    assert!(gpu.status().peak <= budget);
    expected
}

#[test]
fn a_conversation_in_turns_is_the_same_as_with_no_budget() {
    assert_takes_turns(&Models::toys(), true);
}

#[test]
fn turns_work_without_virtual_memory() {
    assert_takes_turns(&Models::toys(), false);
}

#[test]
fn sim_skipping_restores_changes_the_logits() {
    let models = Models::toys();
    let (expected, budget) = models.reference(true);
    let mut pair = models.load(builder().budget(budget).build().unwrap());
    assert_eq!(pair.exchange(1).unwrap(), expected[0]);
    let mut logits = || {
        let mut window = pair.whisper.window(&recording("turn-1")).unwrap();
        window.logits_after(&support::tokens(4)).unwrap().to_vec()
    };
    let before = logits();
    pair.chat.reply(&expected[1].transcript).unwrap().text().unwrap();
    pair.gpu.simulator().unwrap().set_faults(Faults { skip_restores: true, ..Faults::default() });
    assert!(logits() != before);
}

#[test]
fn only_the_shortfall_moves_and_weights_are_copied_out_once() {
    let (path, moved) = (support::synthetic("llama-toy"), Arc::new(Mutex::new((0, 0))));
    let (record, tokens) = (Arc::clone(&moved), support::tokens(4));
    let gpu = builder().budget(budget_with(256 * MIB)).on_switch(move |switch| {
        let mut moved = record.lock().unwrap();
        *moved = (moved.0 + switch.bytes_in, moved.1 + switch.bytes_out);
    });
    let gpu = gpu.build().unwrap();
    let mut contexts = [(); 2].map(|()| support::load_llama(&gpu, &path).context(support::sized(64)).unwrap());
    let mut round = || {
        for context in &mut contexts {
            context.truncate(0);
            context.evaluate(&tokens).unwrap();
        }
        let scratch = contexts[0].footprint().resident;
        (std::mem::take(&mut *moved.lock().unwrap()), scratch)
    };
    let (traffic, beside_weights) = round();
    assert_eq!(traffic, (0, 0));

    let resident: u64 = gpu.status().residents.iter().map(|(_, footprint)| footprint.resident).sum();
    gpu.set_budget(gpu.status().reserved + resident - beside_weights - MIB).unwrap();
    round();
    round();
    let ((bytes_in, bytes_out), _) = round();
    let weights = contexts[0].model().footprint().allocated.weights;
    assert!(bytes_in > 0 && bytes_in < 2 * weights * 9 / 10, "{bytes_in} of twice {weights}");
    assert_eq!(bytes_out, 0);
}

#[test]
fn without_virtual_memory_a_small_shortfall_moves_a_part_of_a_model() {
    let gpu = builder().budget(budget_with(450 * MIB)).virtual_memory(false).build().unwrap();
    let names = ["a", "b", "c", "d", "e", "f", "g", "h"];
    let buffer = |network: &Network| network.buffer(&names.map(|name| (name, DType::F32, &[1 << 23][..]))).unwrap();
    let networks = ["first", "second"].map(|name| Network::new(&gpu, name));
    let _buffers = networks.each_ref().map(buffer);
    networks.iter().for_each(|network| network.restore().unwrap());
    // The two take 512 MiB, and a piece is at most 64.
    let resident = networks.map(|network| network.footprint().resident / MIB);
    assert!(resident[0] >= 128 && resident[1] == 256, "{resident:?}");
}

#[test]
fn sim_a_prefetch_brings_back_all_that_the_last_call_used() {
    let mut whisper = support::load_whisper(&support::gpu(), support::synthetic("whisper-toy"));
    let expected = whisper.transcribe(&recording("turn-1")).unwrap();
    let used = whisper.footprint().resident;
    whisper.park().unwrap();
    whisper.prefetch();
    support::wait_until(|| whisper.footprint().resident == used);
    assert_eq!(whisper.transcribe(&recording("turn-1")).unwrap(), expected);
}

#[test]
fn a_half_read_reply_survives_a_transcription() {
    let models = Models::toys();
    let (expected, budget) = models.reference(true);
    let mut pair = models.load(builder().budget(budget).build().unwrap());
    let mut reply = pair.chat.reply(&expected[0].transcript).unwrap();
    let start = reply.next().unwrap().unwrap();
    assert_eq!(pair.whisper.transcribe(&recording("turn-2")).unwrap().text(), expected[1].transcript);
    assert_eq!(start + &reply.text().unwrap(), expected[0].reply);
}

#[test]
fn a_pinned_model_stays_and_the_other_gets_an_error_until_it_is_unpinned() {
    let models = Models::toys();
    let (expected, budget) = models.reference(true);
    let mut pair = models.load(builder().budget(budget).build().unwrap());
    pair.chat.pin().unwrap();
    let pinned = pair.chat.context().model().footprint().resident;
    pair.gpu.set_budget(pair.gpu.status().reserved + pinned + pair.chat.footprint().resident + MIB).unwrap();
    assert_fails!(pair.exchange(1), Error::OverBudget { needed, available, .. } if needed > available);
    assert_eq!(pair.chat.context().model().footprint().resident, pinned);
    pair.chat.unpin();
    pair.gpu.set_budget(budget).unwrap();
    assert_eq!(pair.converse(), expected);
}
