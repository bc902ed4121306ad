//! A catalog's speech models.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use parking_lot::Mutex;

use super::slot::lock;
use super::{Holder, Kind, Model};
use crate::owner::Progress;
use crate::resident::sealed::HasOwner;
use crate::whisper::WINDOW;
use crate::{Audio, Resident, Result, TranscribeOptions, Transcript, Whisper, WhisperOptions, host};

#[derive(Debug)]
pub(super) struct Speech {
    pub holder: Holder,
    /// The long recordings that it has, or that are waiting for it.
    long: AtomicUsize,
    whisper: Mutex<Whisper>,
}

struct Counted<'a>(&'a AtomicUsize);

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Model {
    /// Loads a speech model and starts fetching it. Call it when someone starts to speak.
    pub fn prepare_to_transcribe(&self, mut progress: impl FnMut(f32) -> ControlFlow<()>) -> Result<()> {
        let speech = self.with_room(|| self.speech(false, &mut progress))?;
        self.step_aside();
        // One that is busy is on the device already.
        speech.whisper.try_lock().inspect(|whisper| whisper.prefetch());
        Ok(())
    }

    /// As [`Whisper::transcribe_with`]. A recording of up to 30 seconds never waits for a longer one: it gets a second
    /// copy of the model. Afterwards the language model that usually answers is fetched.
    pub fn transcribe(
        &self,
        audio: &Audio,
        options: &TranscribeOptions,
        mut progress: impl FnMut(f32) -> ControlFlow<()>,
    ) -> Result<Transcript> {
        let is_long = audio.duration() > WINDOW;
        let transcript = self.with_room(|| {
            let speech = self.speech(is_long, &mut progress)?;
            let _counted = is_long.then(|| {
                speech.long.fetch_add(1, Ordering::Relaxed);
                Counted(&speech.long)
            });
            lock(&speech.whisper, &mut progress)?.transcribe_with(audio, options, &mut progress)
        });
        self.step_aside();
        if !is_long && transcript.as_ref().is_ok_and(|transcript| !transcript.text().is_empty()) {
            let follower = self.catalog.0.succession.lock().heard(Instant::now());
            follower.inspect(|&index| self.catalog.model(index).prefetch_language());
        }
        transcript
    }

    fn speech(&self, is_long: bool, progress: Progress<'_>) -> Result<Arc<Speech>> {
        self.require(&[Kind::Speech], "transcribe")?;
        let (slots, offer) = (&self.entry().speech, self.offer());
        let is_taken = slots[0].inspect(|first| first.long.load(Ordering::Relaxed) > 0) == Some(true);
        slots[usize::from(is_taken && !is_long)].get_or_load(progress, || {
            let options = WhisperOptions { threads: offer.context.threads, ..WhisperOptions::default() };
            let ram = Whisper::estimate(self.gpu(), offer.path(), &options)?.host.total();
            host::check_room(ram)?;
            let whisper = Whisper::load(self.gpu(), offer.path(), options)?;
            whisper.set_name(offer.name());
            let holder = Holder { owner: whisper.owner().id(), ram };
            Ok(Speech { holder, long: AtomicUsize::new(0), whisper: Mutex::new(whisper) })
        })
    }
}
