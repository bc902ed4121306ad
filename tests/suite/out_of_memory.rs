//! Running out of memory is an error that leaves everything usable.

use ggml_safe::graph::Network;
use ggml_safe::sim::Faults;
use ggml_safe::{DType, Error, Gpu, MIB, Resident, Result, Whisper, WhisperOptions, host};

use crate::assert_fails;
use crate::support::card::Hog;
use crate::support::{self, Models, bits, budget_with, builder, cpu, gpu, recording, sized, tokens};

/// Runs a step. If memory runs out, the fault is lifted and the step must then succeed.
fn retrying<T>(gpu: &Gpu, failures: &mut u32, mut step: impl FnMut() -> Result<T>) -> T {
    step().unwrap_or_else(|error| {
        assert!(matches!(error, Error::OutOfDeviceMemory { .. }), "{error:?}");
        *failures += 1;
        gpu.simulator().unwrap().set_faults(Faults::default());
        step().unwrap()
    })
}

/// Loads, transcribes, chats, evicts and restores. Returns what was said, and the failures met.
fn run_sequence(gpu: &Gpu, models: &Models) -> (Vec<String>, u32) {
    let mut failures = 0;
    let mut whisper = retrying(gpu, &mut failures, || Whisper::load(gpu, &models.whisper, WhisperOptions::default()));
    let mut chat = retrying(gpu, &mut failures, || models.load_chat(gpu));
    let heard = retrying(gpu, &mut failures, || whisper.transcribe(&recording("word")));
    for question in [heard.text(), "And?"] {
        let before = chat.messages().to_vec();
        retrying(gpu, &mut failures, || {
            chat.set_messages(before.clone());
            chat.reply(question)?.text()
        });
        gpu.release().unwrap();
        retrying(gpu, &mut failures, || chat.restore());
    }
    assert!(chat.last_reply().is_some_and(|info| info.prompt_tokens_evaluated < info.prompt_tokens));
    (chat.messages().iter().map(|message| message.content.clone()).collect(), failures)
}

#[test]
fn sim_each_allocation_in_turn_can_fail() {
    let models = Models { context: 256, ..Models::toys() };
    let clean = gpu();
    let (expected, _) = run_sequence(&clean, &models);
    let (count, mut typed_errors) = (clean.simulator().unwrap().stats().allocations, 0);

    // For good where the number is even, and once where it is odd.
    for first in 0..count {
        let gpu = gpu();
        let simulator = gpu.simulator().unwrap();
        let end = if first % 2 == 0 { u64::MAX } else { first + 1 };
        simulator.set_faults(Faults { failing_allocations: first..end, ..Faults::default() });
        let (said, failures) = run_sequence(&gpu, &models);
        assert_eq!(said, expected, "allocation {first} of {count}");
        typed_errors += failures;
        gpu.release().unwrap();
        assert_eq!((simulator.stats().used, gpu.status().residents.len()), (0, 0));
    }
    assert!(u64::from(typed_errors) >= count / 3, "{typed_errors} errors from {count} allocations");
}

#[test]
fn another_process_holding_the_memory_gives_the_typed_error_until_it_lets_go() {
    let (path, prompt) = (support::synthetic("llama-toy"), tokens(2000));
    let expected = {
        let mut context = support::load_llama(&gpu(), &path).context(sized(4096)).unwrap();
        context.evaluate(&prompt[..1]).unwrap();
        bits(context.evaluate(&prompt[1..]).unwrap())
    };

    // With no RAM to go on in.
    let gpu = builder().virtual_memory(false).build().unwrap();
    let hog = Hog::leaving(&gpu, 0);
    assert_fails!(Models::toys().load_chat(&gpu), Error::OutOfDeviceMemory { .. });
    drop(hog);
    let mut context = support::load_llama(&gpu, &path).context(sized(4096)).unwrap();

    context.park().and_then(|()| context.model().park()).unwrap();
    let hog = Hog::leaving(&gpu, 4 * MIB);
    assert_fails!(context.restore(), Error::OutOfDeviceMemory { .. });
    assert_eq!(context.model().footprint().resident, 0, "a failed restore rolls back");
    assert_fails!(context.evaluate(&prompt[..1]), Error::OutOfDeviceMemory { .. });
    drop(hog);
    context.evaluate(&prompt[..1]).unwrap();

    let hog = Hog::leaving(&gpu, 0);
    assert_fails!(context.evaluate(&prompt[1..]), Error::OutOfDeviceMemory { .. });
    drop(hog);
    assert_eq!(bits(context.evaluate(&prompt[1..]).unwrap()), expected);
}

#[test]
fn when_the_card_is_smaller_than_the_budget_others_are_evicted() {
    let models = Models::toys();
    let (expected, _) = models.reference(true);
    let mut pair = models.load(gpu());
    assert_eq!(pair.exchange(1).unwrap(), expected[0]);
    pair.chat.context().model().park().unwrap();
    let _hog = Hog::leaving(&pair.gpu, 0);
    assert_eq!(pair.answer(expected[1].transcript.clone()).unwrap(), expected[1]);
}

#[test]
fn a_model_over_the_budget_is_refused_with_both_sizes() {
    let gpu = builder().budget(budget_with(4 * MIB)).build().unwrap();
    let models = Models::toys();
    assert_fails!(models.load_chat(&gpu), Error::OverBudget { needed, available, .. } if needed > available);
    assert_fails!(Whisper::load(&gpu, &models.whisper, WhisperOptions::default()), Error::OverBudget { .. });
    assert!(gpu.status().residents.is_empty());
}

#[test]
fn what_would_not_fit_in_ram_is_refused_on_the_cpu() {
    let cpu = cpu();
    let names: Vec<_> = (0..=host::memory().total >> 32).map(|index| index.to_string()).collect();
    let tensors: Vec<_> = names.iter().map(|name| (&**name, DType::F32, &[1 << 30][..])).collect();
    assert_fails!(Network::new(&cpu, "huge").buffer(&tensors), Error::OutOfHostMemory { .. });
}

#[test]
fn copies_that_would_not_fit_in_ram_are_refused_before_anything_is_evicted() {
    let mut pair = Models::toys().load(builder().host_budget(MIB).build().unwrap());
    pair.exchange(1).unwrap();
    let state = Network::new(&pair.gpu, "net").buffer(&[("s", DType::F32, &[1 << 20])]).unwrap();
    state.tensor::<f32>("s").unwrap().write(&vec![1.0; 1 << 20]).unwrap();
    let before = pair.gpu.status().residents;
    assert_fails!(pair.gpu.release(), Error::OutOfHostMemory { needed, available } if needed > available);
    assert_eq!(pair.gpu.status().residents, before);
    pair.exchange(2).unwrap();
}

#[test]
fn a_write_that_has_no_room_on_the_device_or_in_ram_is_an_error() {
    let gpu = builder().budget(budget_with(12 * MIB)).host_budget(MIB).build().unwrap();
    let (network, values) = (Network::new(&gpu, "net"), vec![1.0_f32; 1 << 21]);
    let tensor = network.buffer(&[("w", DType::F32, &[values.len()])]).unwrap().tensor::<f32>("w").unwrap();
    let other = Network::new(&gpu, "other");
    let _pinned = other.buffer(&[("w", DType::F32, &[values.len()])]).unwrap();
    other.pin().unwrap();
    assert_fails!(tensor.write(&values), Error::OutOfHostMemory { .. });
    other.unpin();
    tensor.write(&values).unwrap();
    assert!(tensor.read() == values);
}
