//! Calls to the engines through `sys` take their turn as the safe ones do.

use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{slice, thread};

use ggml_safe::{Resident, Whisper, sys};

use crate::support::{self, Models, Pair, bits, builder, samples, synthetic, tokens};

pub fn transcribe_raw(whisper: &mut Whisper, speech: &[f32]) -> String {
    let (model, state) = whisper.as_ptrs();
    // SAFETY: the pointers are valid and ours alone, and each index is below the count.
    unsafe {
        let params = sys::whisper_full_params {
            print_progress: false,
            n_threads: 1,
            ..sys::whisper_full_default_params(sys::WHISPER_SAMPLING_GREEDY)
        };
        assert_eq!(sys::try_whisper_full_with_state(model, state, params, speech.as_ptr(), speech.len() as i32), 0);
        let text =
            |index| CStr::from_ptr(sys::whisper_full_get_segment_text_from_state(state, index)).to_string_lossy();
        (0..sys::whisper_full_n_segments_from_state(state)).map(text).collect()
    }
}

#[test]
fn a_raw_transcription_is_the_same_while_another_thread_chats() {
    let (models, speech, is_done) = (Models::toys(), samples("turn-1"), AtomicBool::new(false));
    let budget = models.reference(true).1;
    let Pair { mut whisper, mut chat, .. } =
        models.load(builder().budget(budget).time_slice(Default::default()).build().unwrap());
    let expected = transcribe_raw(&mut whisper, &speech);
    assert!(!expected.is_empty());

    let heard = thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                chat.set_messages(Vec::new());
                chat.reply("Hello").unwrap().text().unwrap();
            }
        });
        let heard = scope.spawn(|| transcribe_raw(&mut whisper, &speech)).join();
        is_done.store(true, Ordering::Relaxed);
        heard
    });
    assert_eq!(heard.unwrap(), expected);
}

#[test]
fn what_a_raw_encoding_leaves_survives_until_its_decoding() {
    let mut whisper = support::load_whisper(&support::gpu(), synthetic("whisper-toy"));
    whisper.window(&support::recording("turn-1")).unwrap();
    let (model, state) = whisper.as_ptrs();
    // SAFETY: the state holds a spectrogram and is ours alone, and the decoder writes one row.
    let logits = [false, true].map(|parks| unsafe {
        assert_eq!(sys::try_whisper_encode_with_state(model, state, 0, 1), 0);
        if parks {
            whisper.park().unwrap();
        }
        assert_eq!(sys::try_whisper_decode_with_state(model, state, &tokens(1)[0].cast_signed(), 1, 0, 1), 0);
        bits(slice::from_raw_parts(sys::whisper_get_logits_from_state(state), whisper.vocabulary_size()))
    });
    assert!(logits[0] == logits[1]);
}

#[test]
fn a_raw_context_has_its_own_entry_and_holds_nothing_between_calls() {
    let gpu = support::gpu();
    let llama = support::load_llama(&gpu, synthetic("llama-toy"));
    let names = || gpu.status().residents.into_iter().map(|(name, _)| name).collect::<Vec<_>>();
    let mut prompt: Vec<_> = tokens(4).into_iter().map(u32::cast_signed).collect();
    // SAFETY: the model outlives the context, and the tokens outlive their batch.
    unsafe {
        let context = sys::try_llama_init_from_model(
            llama.as_ptr(),
            sys::llama_context_params { n_ctx: 64, ..sys::llama_context_default_params() },
        );
        assert_eq!(names(), [llama.name(), "ggml-sys".to_owned()]);
        assert_eq!(sys::llama_decode(context, sys::llama_batch_get_one(prompt.as_mut_ptr(), 4)), 0);
        // The engine has not waited for its graph.
        gpu.release().unwrap();
        bits(slice::from_raw_parts(sys::llama_get_logits_ith(context, -1), llama.vocabulary().size()));
        sys::llama_free(context);
    }
    assert_eq!(names(), [llama.name()]);
}
