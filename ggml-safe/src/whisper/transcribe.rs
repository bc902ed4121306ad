//! Transcribing a recording.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ops::ControlFlow;
use std::time::Duration;

use ggml_sys as sys;

use super::Whisper;
use super::activity::{Activity, is_annotation};
use super::model::computed;
use crate::owner::Turn;
use crate::resident::sealed::HasOwner;
use crate::{Audio, Error, Priority, Result, native};

pub(crate) const WINDOW: Duration = Duration::from_secs(sys::WHISPER_CHUNK_SIZE as u64);
const MAX_BEAMS: u32 = 8;

/// How to transcribe.
#[derive(Clone, Debug, Default)]
pub struct TranscribeOptions {
    /// The spoken language, as a code such as `en` or a name such as `english`. `None` detects it.
    pub language: Option<String>,
    /// Translate into English.
    pub translate: bool,
    /// Text that comes before the speech, to suggest spellings and style.
    pub prompt: Option<String>,
    /// Search with this many beams, from 1 to 8. `None` takes the likeliest token each time.
    pub beams: Option<u32>,
    /// From 0, the default, to 1. A passage that comes out badly is tried again at higher ones.
    pub temperature: f32,
}

/// A stretch of speech.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Segment {
    /// When it starts in the recording.
    pub start: Duration,
    /// When it ends.
    pub end: Duration,
    /// Its words, with the space that separates them from the segment before.
    pub text: String,
    /// The model's tokens for those words.
    pub tokens: Vec<u32>,
    /// As bits, so that segments can be compared exactly.
    log_probability: u32,
    no_speech_probability: u32,
}

impl Segment {
    /// The mean of the natural logarithms of its tokens' probabilities.
    pub fn log_probability(&self) -> f32 {
        f32::from_bits(self.log_probability)
    }

    /// How likely the model found it that the window around it has no speech.
    pub fn no_speech_probability(&self) -> f32 {
        f32::from_bits(self.no_speech_probability)
    }
}

/// What was said.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Transcript {
    text: String,
    segments: Vec<Segment>,
    /// Its code and its name.
    language: Option<[String; 2]>,
}

impl Transcript {
    /// All the words. It is empty if there was no speech.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The words with their times.
    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// The code of the spoken language, if there was speech.
    pub fn language(&self) -> Option<&str> {
        self.language.as_ref().map(|[code, _]| &**code)
    }

    /// That language's name in English, in lower case.
    pub fn language_name(&self) -> Option<&str> {
        self.language.as_ref().map(|[_, name]| &**name)
    }
}

impl Whisper {
    /// Transcribes a recording in whichever language it is in. Silence and steady noise give an
    /// empty transcript, and take no turn.
    pub fn transcribe(&mut self, audio: &Audio) -> Result<Transcript> {
        self.transcribe_with(audio, &TranscribeOptions::default(), |_| ControlFlow::Continue(()))
    }

    /// Transcribes with options. `progress` gets the fraction done after each token, and now and
    /// then while it waits for its turn. If it breaks, the result is [`Error::Cancelled`].
    pub fn transcribe_with(
        &mut self,
        audio: &Audio,
        options: &TranscribeOptions,
        mut progress: impl FnMut(f32) -> ControlFlow<()>,
    ) -> Result<Transcript> {
        let prompt = options.prompt.as_deref().map(CString::new).transpose();
        let prompt = prompt.map_err(|_| Error::InvalidArgument("the prompt contains a NUL character".to_owned()))?;
        let mut params = self.params(options)?;
        params.initial_prompt = prompt.as_deref().map_or(std::ptr::null(), CStr::as_ptr);
        // This also keeps out the shortest recordings, past whose end whisper.cpp reads.
        let Some(activity) = Activity::of(audio.samples()) else {
            return Ok(Transcript::default());
        };
        let ((model, state), samples) = (self.as_ptrs(), activity.cut(audio.samples()));
        let priority = if duration_of(samples.len()) <= WINDOW { Priority::Urgent } else { Priority::Normal };

        self.owner().take_turn(priority, &mut progress, |turn| {
            let mut run = Run { turn, done: 0.0, is_cancelled: false };
            params.progress_callback = Some(on_window);
            params.abort_callback = Some(should_abort);
            params.progress_callback_user_data = (&raw mut run).cast();
            params.abort_callback_user_data = params.progress_callback_user_data;
            // SAFETY: the options are checked, the samples are finite and fewer than 2^31, what
            // the parameters point to outlives the call, and the state is ours alone.
            let result = computed(turn, || unsafe {
                sys::try_whisper_full_with_state(model, state, params, samples.as_ptr(), samples.len() as c_int)
            });
            if run.is_cancelled { Err(Error::Cancelled) } else { result }
        })?;
        Ok(self.read_transcript(&activity))
    }

    fn params(&self, options: &TranscribeOptions) -> Result<sys::whisper_full_params> {
        let strategy = match options.beams {
            None | Some(1) => sys::WHISPER_SAMPLING_GREEDY,
            Some(2..=MAX_BEAMS) => sys::WHISPER_SAMPLING_BEAM_SEARCH,
            Some(beams) => {
                return Err(Error::InvalidArgument(format!("{beams} beams is outside the range of 1 to {MAX_BEAMS}")));
            }
        };
        if !(0.0..=1.0).contains(&options.temperature) {
            return Err(Error::InvalidArgument(format!("temperature is {}, outside 0 to 1", options.temperature)));
        }
        // SAFETY: it takes no pointers.
        let mut params = unsafe { sys::whisper_full_default_params(strategy) };
        params.beam_search.beam_size = options.beams.unwrap_or(1) as c_int;
        params.n_threads = self.threads;
        params.temperature = options.temperature;
        params.translate = options.translate;
        params.language = self.language(options)?.as_ptr();
        params.print_progress = false;
        Ok(params)
    }

    fn language(&self, options: &TranscribeOptions) -> Result<&'static CStr> {
        // SAFETY: the context is alive.
        let is_multilingual = unsafe { sys::whisper_is_multilingual(self.as_ptrs().0) } != 0;
        language_code(options.language.as_deref(), is_multilingual)
    }

    fn read_transcript(&self, activity: &Activity) -> Transcript {
        let (model, state) = self.as_ptrs();
        let sample = |centiseconds: i64| centiseconds.max(0) as usize * Audio::SAMPLE_RATE as usize / 100;
        // SAFETY: the state holds the latest results, and each index is below their count.
        let (mut segments, language) = unsafe {
            let segment = |index| {
                let start = sample(sys::whisper_full_get_segment_t0_from_state(state, index));
                let place = activity.locate(start..sample(sys::whisper_full_get_segment_t1_from_state(state, index)));
                let text = native::string(sys::whisper_full_get_segment_text_from_state(state, index));
                let tokens: Vec<_> = (0..sys::whisper_full_n_tokens_from_state(state, index))
                    .map(|token| sys::whisper_full_get_token_data_from_state(state, index, token))
                    .filter(|token| token.id < sys::whisper_token_eot(model))
                    .collect();
                let mean = tokens.iter().map(|token| token.plog).sum::<f32>() / tokens.len().max(1) as f32;
                let no_speech = sys::whisper_full_get_segment_no_speech_prob_from_state(state, index);
                Segment {
                    start: duration_of(place.start),
                    end: duration_of(place.end),
                    text,
                    tokens: tokens.iter().map(|token| token.id.cast_unsigned()).collect(),
                    log_probability: mean.to_bits(),
                    no_speech_probability: no_speech.to_bits(),
                }
            };
            let segments: Vec<_> = (0..sys::whisper_full_n_segments_from_state(state)).map(segment).collect();
            let id = sys::whisper_full_lang_id_from_state(state);
            (segments, [sys::whisper_lang_str(id), sys::whisper_lang_str_full(id)].map(|text| native::string(text)))
        };
        segments.retain(|segment| !is_annotation(&segment.text));
        let text = segments.iter().map(|segment| &*segment.text).collect::<String>().trim().to_owned();
        Transcript { language: (!text.is_empty()).then_some(language), text, segments }
    }
}

pub(crate) fn language_code(given: Option<&str>, is_multilingual: bool) -> Result<&'static CStr> {
    let Some(given) = given.filter(|given| !given.eq_ignore_ascii_case("auto")) else {
        return Ok(if is_multilingual { c"auto" } else { c"en" });
    };
    // A region, as in en-US, means nothing to whisper.
    let name = given.split(['-', '_']).next().unwrap_or(given).trim().to_lowercase();
    // SAFETY: the name is a C string.
    let id = CString::new(name).map_or(-1, |name| unsafe { sys::whisper_lang_id(name.as_ptr()) });
    if id < 0 {
        return Err(Error::InvalidArgument(format!(
            "unknown language {given:?}: use a code such as en, or a name such as english"
        )));
    }
    // SAFETY: the id is valid, and the table of languages is static.
    let code = unsafe { CStr::from_ptr(sys::whisper_lang_str(id)) };
    if !is_multilingual && code != c"en" {
        return Err(Error::InvalidArgument(format!("this model knows only English, not {given:?}")));
    }
    Ok(code)
}

fn duration_of(samples: usize) -> Duration {
    Duration::from_secs(samples as u64) / Audio::SAMPLE_RATE
}

/// What whisper.cpp's callbacks work with. It calls them on the calling thread.
struct Run<'a, 'b> {
    turn: &'a Turn<'b>,
    done: f32,
    is_cancelled: bool,
}

unsafe extern "C" fn on_window(
    _: *mut sys::whisper_context,
    _: *mut sys::whisper_state,
    percent: c_int,
    data: *mut c_void,
) {
    // SAFETY: `transcribe_with` passes its run, and does not touch it during the call.
    let run = unsafe { &mut *data.cast::<Run<'_, '_>>() };
    if (1..100).contains(&percent) {
        run.done = percent as f32 / 100.0;
    }
}

unsafe extern "C" fn should_abort(data: *mut c_void) -> bool {
    // SAFETY: as above.
    let run = unsafe { &mut *data.cast::<Run<'_, '_>>() };
    run.is_cancelled = run.is_cancelled || native::callback(true, || run.turn.between_graphs(run.done).is_err());
    run.is_cancelled
}
