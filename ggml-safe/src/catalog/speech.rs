//! A catalog's speech models.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use super::slot::lock;
use super::{Holder, Kind, Model};
use crate::owner::Progress;
use crate::resident::sealed::HasOwner;
use crate::whisper::{Ear, Work};
use crate::{Audio, Listener, Resident, Result, TranscribeOptions, Transcript, Whisper, WhisperOptions, host};

/// A longer recording is not taken for a turn of a conversation.
const LONGEST_TURN: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(super) struct Speech {
    pub holder: Holder,
    whisper: Mutex<Whisper>,
}

impl Model {
    /// Loads a speech model and starts fetching it. Call it when someone starts to speak.
    pub fn prepare_to_transcribe(&self, mut progress: impl FnMut(f32) -> ControlFlow<()>) -> Result<()> {
        let speech = self.with_room(|| self.speech(&mut progress))?;
        self.step_aside();
        // One that is busy is on the device already.
        speech.whisper.try_lock().inspect(|whisper| whisper.prefetch());
        Ok(())
    }

    /// As [`Whisper::listen`]. Listeners take turns with the model, a few windows at a time, so a short recording does
    /// not wait for the end of a long one.
    pub fn listen(
        &self,
        options: &TranscribeOptions,
        mut progress: impl FnMut(f32) -> ControlFlow<()>,
    ) -> Result<Listener<'static>> {
        Listener::new(Box::new(self.clone()), options, &mut progress)
    }

    /// As [`Whisper::transcribe_with`], and then [`expect_answer`](Self::expect_answer).
    pub fn transcribe(
        &self,
        audio: &Audio,
        options: &TranscribeOptions,
        mut progress: impl FnMut(f32) -> ControlFlow<()>,
    ) -> Result<Transcript> {
        self.listen(options, &mut progress)?.transcribe(audio, &mut progress).inspect(|heard| self.expect_answer(heard))
    }

    /// Fetches the language model that usually answers, if this has words and lasts up to 30 seconds.
    pub fn expect_answer(&self, heard: &Transcript) {
        self.step_aside();
        let (first, last) = (heard.segments().first(), heard.segments().last());
        if first.zip(last).is_some_and(|(first, last)| last.end <= first.start + LONGEST_TURN) {
            let follower = self.catalog.0.succession.lock().heard(Instant::now());
            follower.inspect(|&index| self.catalog.model(index).prefetch_language());
        }
    }

    fn speech(&self, progress: Progress<'_>) -> Result<Arc<Speech>> {
        self.require(&[Kind::Speech], "transcribe")?;
        let offer = self.offer();
        self.entry().speech.get_or_load(progress, || {
            let options = WhisperOptions { threads: offer.context.threads, ..WhisperOptions::default() };
            let ram = Whisper::estimate(self.gpu(), offer.path(), &options)?.host.total();
            host::check_room(ram)?;
            let whisper = Whisper::load(self.gpu(), offer.path(), options)?;
            whisper.set_name(offer.name());
            Ok(Speech { holder: Holder { owner: whisper.owner().id(), ram }, whisper: Mutex::new(whisper) })
        })
    }
}

impl Ear for Model {
    fn lend(&mut self, progress: Progress<'_>, work: Work<'_>) -> Result<()> {
        self.with_room(|| {
            let speech = self.speech(progress)?;
            let mut whisper = lock(&speech.whisper, progress)?;
            let result = work(&mut whisper, progress);
            MutexGuard::unlock_fair(whisper);
            result
        })
    }
}
