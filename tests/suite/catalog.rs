//! Models that are loaded at their first use, and completions without a template.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, thread};

use ggml_safe::catalog::{Catalog, Kind, Model, Offer};
use ggml_safe::{Error, Gpu, Heard, MIB, ReplyOptions, Sampling, Stop, TranscribeOptions, Whisper};

use crate::assert_fails;
use crate::support::{audio, budget_with, builder, gpu, recording, samples, sized, synthetic, wait_until};
use crate::tools::question;

pub fn go_on(_: f32) -> ControlFlow<()> {
    ControlFlow::Continue(())
}

pub fn toy(name: &str) -> Offer {
    let mut offer = Offer::new(name, synthetic(&format!("{}-toy", name.trim_end_matches(char::is_numeric)))).unwrap();
    offer.context = sized(1024);
    offer
}

fn models<const N: usize>(gpu: &Gpu, offers: [Offer; N]) -> [Model; N] {
    Vec::from_iter(Catalog::new(gpu, offers).unwrap().models()).try_into().unwrap()
}

/// Returns how many tokens of the prompt were cached.
fn ask(model: &Model) -> ggml_safe::Result<usize> {
    let options = ReplyOptions { max_tokens: Some(2), ..ReplyOptions::default() };
    model.respond(&[question()], &options, go_on, |reply| {
        Ok(reply.info().prompt_tokens - reply.info().prompt_tokens_evaluated)
    })
}

#[test]
fn a_model_is_loaded_once_by_many_threads_and_does_only_what_its_kind_does() {
    let gpu = gpu();
    let [llama, whisper] = models(&gpu, [toy("llama"), toy("whisper")]);
    assert_eq!([llama.offer().kind(), whisper.offer().kind()], [Kind::Language, Kind::Speech]);
    assert!(whisper.offer().languages().len() == 99 && whisper.offer().languages()[0] == "en");
    assert_fails!(ask(&whisper), Error::InvalidArgument(reason) if reason.contains("is a speech model"));
    assert_fails!(llama.prepare_to_transcribe(go_on), Error::InvalidArgument(_));
    assert!(llama.whereabouts().is_none() && gpu.status().residents.is_empty());

    thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| ask(&llama).unwrap()))));
    assert_eq!(Vec::from_iter(gpu.status().residents.into_iter().map(|(name, _)| name)), ["llama", "llama context"]);
    assert!(llama.whereabouts().unwrap().device > 0 && llama.unload() && gpu.status().residents.is_empty());
}

#[test]
fn sim_idle_models_make_way_for_handles_but_not_for_a_model_that_cannot_fit() {
    let room = Whisper::estimate(&gpu(), synthetic("whisper-toy"), &Default::default()).unwrap().device.total();
    let gpu = builder().budget(budget_with(room + 40 * MIB)).build().unwrap();
    gpu.simulator().unwrap().set_library_size(30 * MIB);
    let mut large = Offer::new("large", synthetic("llama-1b")).unwrap();
    large.weights.gpu_layers = Some(u32::MAX);
    let [llama, whisper, large] = models(&gpu, [toy("llama"), toy("whisper"), large]);
    ask(&llama).unwrap();
    assert_fails!(ask(&large), Error::OverBudget { .. });
    assert!(ask(&llama).unwrap() > 0);
    whisper.transcribe(&recording("word"), &TranscribeOptions::default(), go_on).unwrap();
    assert!(llama.whereabouts().is_none());
}

#[test]
fn a_model_whose_file_was_overwritten_is_loaded_again() {
    let (folder, gpu) = (tempfile::tempdir().unwrap(), builder().host_budget(4 * MIB).build().unwrap());
    let path = folder.path().join("model.gguf");
    fs::copy(synthetic("llama-toy"), &path).unwrap();
    let [model] = models(&gpu, [Offer::new("model", &path).unwrap()]);
    ask(&model).unwrap();
    gpu.release().unwrap();
    assert!(model.whereabouts().unwrap().disk > 0);
    fs::copy(synthetic("hybrid-toy"), &path).unwrap();
    assert_eq!(ask(&model).unwrap(), 0);
}

#[test]
fn a_short_recording_passes_a_long_one_and_then_the_usual_language_model_is_fetched() {
    let gpu = gpu();
    let [llama, other, whisper] = models(&gpu, [toy("llama1"), toy("llama2"), toy("whisper")]);
    let hear = || whisper.transcribe(&recording("turn-1"), &TranscribeOptions::default(), go_on).unwrap();
    let (expected, long) = (hear(), audio(&samples("turn-1").repeat(30)));
    [&llama, &other].into_iter().for_each(|model| _ = ask(model).unwrap());
    gpu.release().unwrap();

    let (has_begun, is_answered) = (AtomicBool::new(false), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut listener = whisper.listen(&TranscribeOptions::default(), go_on).unwrap();
            let report = |heard| {
                has_begun.fetch_or(matches!(heard, Heard::Segment(_)), Ordering::Relaxed);
                if is_answered.load(Ordering::Relaxed) { ControlFlow::Break(()) } else { go_on(0.0) }
            };
            while listener.push(long.samples(), 16_000, 1, report).is_ok() {}
        });
        wait_until(|| has_begun.load(Ordering::Relaxed));
        assert_eq!(hear(), expected);
        is_answered.store(true, Ordering::Relaxed);
    });
    wait_until(|| llama.whereabouts().unwrap().device > 0);
    assert_eq!(other.whereabouts().unwrap().device, 0);
}

#[test]
fn a_completion_needs_no_template_and_hides_control_tokens() {
    let mut model = crate::tools::model();
    let script = model.cut(" é<call> and so on", 2, &mut fastrand::Rng::with_seed(1));
    let llama = crate::support::load_llama(&gpu(), model.write(3, &script).1);
    let mut completer = llama.completer(sized(64)).unwrap();
    let options =
        ReplyOptions { sampling: Sampling::greedy(), stop: vec!["so o".to_owned()], ..ReplyOptions::default() };
    let mut reply = completer.complete(&[1, 100, 101], &options, go_on).unwrap();
    assert_eq!((&*reply.finish().unwrap().content, reply.info().stop), (" é and ", Stop::StopString));
    drop(reply);
    assert_fails!(completer.complete(&[], &options, go_on), Error::InvalidArgument(_));
    assert_fails!(
        completer.complete(&[1], &crate::tools::with_tools(Default::default()), go_on),
        Error::InvalidArgument(_)
    );
}
