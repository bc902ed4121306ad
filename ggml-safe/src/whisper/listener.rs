//! Transcribing sound as it comes.

use std::fmt;
use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use super::backlog::Backlog;
use super::cutter::{Cutter, TAIL};
use super::detector::{Detector, FRAME, FRAME_TIME, frames_in};
use super::passage::Passage;
use super::transcribe::Task;
use super::window::Outcome;
use super::{Segment, TranscribeOptions, Transcript, Whisper};
use crate::audio::AudioStream;
use crate::owner::Progress;
use crate::{Error, Priority, Resident, Result};

/// What a [`Listener`] reports. Times count from its first sample.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Heard {
    /// An utterance began at this time. It may yet turn out to have no words.
    SpeechStart(Duration),
    /// A guess at the words since the last segment. It takes the place of the guess before.
    Partial(String),
    /// Words that are final.
    Segment(Segment),
    /// The utterance ended at this time, and all its segments have been reported.
    UtteranceEnd(Duration),
    /// The work has reached this time. This comes often, also during waits, as a chance to cancel.
    Progress(Duration),
}

type Report<'a> = &'a mut dyn FnMut(Heard) -> ControlFlow<()>;
pub(crate) type Work<'a> = &'a mut dyn FnMut(&mut Whisper, Progress<'_>) -> Result<()>;

/// Lends a model for a piece of work.
pub(crate) trait Ear: Send {
    fn lend(&mut self, progress: Progress<'_>, work: Work<'_>) -> Result<()>;
}

impl Ear for &mut Whisper {
    fn lend(&mut self, progress: Progress<'_>, work: Work<'_>) -> Result<()> {
        work(self, progress)
    }
}

/// Takes sound piece by piece, and reports what is said. It keeps only the sound that it has still to transcribe, and
/// holds nothing on the GPU between calls. It starts to fetch the model when someone starts to speak.
///
/// The segments do not depend on where the pieces were cut.
///
/// ```no_run
/// # use std::{ops::ControlFlow, time::Duration};
/// # use ggml_safe::{Heard, TranscribeOptions, Whisper};
/// # fn run(mut whisper: Whisper, microphone: std::sync::mpsc::Receiver<Vec<f32>>) -> ggml_safe::Result<()> {
/// let mut show = |heard| {
///     if let Heard::Segment(segment) = heard {
///         println!("{}", segment.text);
///     }
///     ControlFlow::Continue(())
/// };
/// let mut listener = whisper.listen(&TranscribeOptions::default())?;
/// listener.set_pause(Some(Duration::from_millis(800)));
/// for samples in microphone {
///     listener.push(&samples, 48_000, 1, &mut show)?;
/// }
/// listener.finish(show)
/// # }
/// ```
pub struct Listener<'a> {
    ear: Box<dyn Ear + 'a>,
    task: Task,
    /// How many passages are transcribed together.
    batch: usize,
    pause: Option<Duration>,
    partials: Option<Duration>,
    stream: AudioStream,
    /// Samples that do not yet fill a frame.
    samples: Vec<f32>,
    detector: Detector,
    cutter: Cutter,
    backlog: Backlog,
    is_announced: bool,
    /// The latest guess, with the times of the passage that it was for.
    guess: Option<(Range<Duration>, Outcome)>,
    /// How long the latest hearing took.
    took: Duration,
    reached: Duration,
}

impl Whisper {
    /// Starts to transcribe a recording or live sound, which comes in pieces.
    pub fn listen(&mut self, options: &TranscribeOptions) -> Result<Listener<'_>> {
        Listener::new(Box::new(self), options, &mut |_| ControlFlow::Continue(()))
    }
}

impl<'a> Listener<'a> {
    pub(crate) fn new(mut ear: Box<dyn Ear + 'a>, options: &TranscribeOptions, progress: Progress<'_>) -> Result<Self> {
        let mut prepared = None;
        ear.lend(progress, &mut |whisper, _| {
            Task::new(whisper, options).map(|task| prepared = Some((task, whisper.batch())))
        })?;
        let (task, batch) = prepared.expect("the work has run");
        Ok(Self {
            ear,
            task,
            batch,
            pause: None,
            partials: None,
            stream: AudioStream::default(),
            samples: Vec::new(),
            detector: Detector::new(),
            cutter: Cutter::default(),
            backlog: Backlog::default(),
            is_announced: false,
            guess: None,
            took: Duration::ZERO,
            reached: Duration::ZERO,
        })
    }

    /// Ends an utterance after a pause this long, and transcribes it at once. 800 ms suits a conversation.
    ///
    /// With `None`, the default, all the sound is one utterance. On a GPU its segments then come a few minutes of
    /// speech at a time, which is several times faster.
    pub fn set_pause(&mut self, pause: Option<Duration>) {
        self.pause = pause;
    }

    /// Reports partial text after each stretch of speech this long, or less often where the model could not keep up.
    /// By default there is none.
    pub fn set_partials(&mut self, interval: Option<Duration>) {
        self.partials = interval;
    }

    /// Takes sound as [`AudioBuilder::push`](crate::AudioBuilder::push) does, and gives `report` what follows from it.
    /// This blocks while whisper runs, so live sound needs a queue in front of it.
    ///
    /// If `report` breaks, the result is [`Error::Cancelled`]. After any failure the sound that was still to be
    /// transcribed is dropped, its utterance gets no end, and later sound keeps its times.
    pub fn push(
        &mut self,
        interleaved: &[f32],
        sample_rate: u32,
        channels: usize,
        mut report: impl FnMut(Heard) -> ControlFlow<()>,
    ) -> Result<()> {
        let (mut seconds, mut result) =
            (self.stream.accept(interleaved, sample_rate, channels, &mut self.samples)?, Ok(()));
        while result.is_ok()
            && let Some(second) = seconds.next()
        {
            self.stream.push(second, &mut self.samples);
            result = self.take_frames(seconds.len() > 0, &mut report);
        }
        result.inspect_err(|_| {
            self.forget(Duration::from_secs((seconds.flatten().count() / channels) as u64) / sample_rate)
        })
    }

    /// Ends the utterance now, as when a key is released or a source falls silent. More sound may follow.
    pub fn flush(&mut self, mut report: impl FnMut(Heard) -> ControlFlow<()>) -> Result<()> {
        self.stream.finish(&mut self.samples);
        let result =
            self.take_frames(true, &mut report).and_then(|()| self.end_utterance(self.pause.is_none(), &mut report));
        result.inspect_err(|_| self.forget(Duration::ZERO))
    }

    /// Ends the sound, and reports what is left.
    pub fn finish(mut self, mut report: impl FnMut(Heard) -> ControlFlow<()>) -> Result<()> {
        self.flush(&mut report)?;
        self.reach(self.cutter.now + FRAME_TIME * self.samples.len() as u32 / FRAME as u32, &mut report)
    }

    /// Drops all that waits, and moves the clock on by the sound that has not been read.
    fn forget(&mut self, unread: Duration) {
        self.stream.finish(&mut self.samples);
        let unframed = FRAME_TIME * self.samples.drain(..).len() as u32 / FRAME as u32;
        self.cutter = Cutter::starting_at(self.cutter.now + unframed + unread);
        self.backlog.clear();
        self.is_announced = false;
    }

    fn take_frames(&mut self, is_behind: bool, report: Report<'_>) -> Result<()> {
        while let Some(&frame) = self.samples.first_chunk::<FRAME>() {
            self.samples.drain(..FRAME);
            let was_silent = self.cutter.utterance.is_none();
            self.backlog.add(self.cutter.push(frame, self.detector.score(&frame)));
            if self.cutter.is_clear_speech() {
                self.announce(self.cutter.utterance, report)?;
            }
            if was_silent && self.cutter.utterance.is_some() {
                let progress = &mut |_| report(Heard::Progress(self.reached));
                self.ear.lend(progress, &mut |whisper, _| {
                    whisper.prefetch();
                    Ok(())
                })?;
            }
            if self.backlog.passages().count() >= if self.pause.or(self.partials).is_some() { 1 } else { self.batch } {
                self.work_off(self.cutter.utterance, Priority::Normal, report)?;
            }
            if self.pause.is_some_and(|pause| self.cutter.silence > frames_in(pause)) {
                self.end_utterance(false, report)?;
            } else if !is_behind && self.samples.len() < TAIL * FRAME && self.is_guess_due() {
                self.guess(report)?;
            }
        }
        let waiting = self.backlog.passages().next().map(|passage| passage.times(0..0).start);
        self.reach(waiting.unwrap_or(self.cutter.settled()), report)
    }

    fn reach(&mut self, time: Duration, report: Report<'_>) -> Result<()> {
        self.reached = self.reached.max(time);
        tell(report, Heard::Progress(self.reached))
    }

    fn announce(&mut self, utterance: Option<(Duration, Duration)>, report: Report<'_>) -> Result<()> {
        let unannounced = utterance.filter(|_| !std::mem::replace(&mut self.is_announced, true));
        unannounced.map_or(Ok(()), |(start, _)| tell(report, Heard::SpeechStart(start)))
    }

    fn end_utterance(&mut self, is_end_of_recording: bool, report: Report<'_>) -> Result<()> {
        let Some(utterance @ (start, end)) = self.cutter.utterance else {
            return Ok(());
        };
        self.backlog.add(self.cutter.close(is_end_of_recording));
        // Someone is waiting for the answer to a short one.
        let priority = if end - start <= Duration::from_secs(30) { Priority::Urgent } else { Priority::Normal };
        self.work_off(Some(utterance), priority, report)?;
        if std::mem::take(&mut self.is_announced) { tell(report, Heard::UtteranceEnd(end)) } else { Ok(()) }
    }

    fn work_off(
        &mut self,
        utterance: Option<(Duration, Duration)>,
        priority: Priority,
        report: Report<'_>,
    ) -> Result<()> {
        loop {
            while let Some(segment) = self.backlog.take_segment() {
                self.announce(utterance, report)?;
                tell(report, Heard::Segment(segment))?;
            }
            let Some(first) = self.backlog.passages().next().map(|passage| passage.times(0..passage.len())) else {
                return Ok(());
            };
            let outcomes = match self.guess.take().filter(|(times, _)| *times == first) {
                Some((_, outcome)) => vec![outcome],
                None => self.hear(None, priority, report)?,
            };
            self.backlog.settle(outcomes);
        }
    }

    /// A guess early in a pause becomes the final text if the pause lasts.
    fn is_guess_due(&self) -> bool {
        let Some((start, end)) = self.cutter.utterance.filter(|_| self.is_announced) else {
            return false;
        };
        let since = self.guess.as_ref().map_or(start, |(times, _)| times.end.max(start));
        self.partials.is_some_and(|interval| end > since + interval.max(2 * self.took))
            || self.cutter.silence == TAIL
                && self.pause.is_some_and(|pause| FRAME_TIME * TAIL as u32 + self.took < pause)
    }

    fn guess(&mut self, report: Report<'_>) -> Result<()> {
        let Some(passage) = self.cutter.peek() else {
            return Ok(());
        };
        let outcome = self.hear(Some(&passage), Priority::Urgent, report)?.swap_remove(0);
        let text = Transcript::from_iter(outcome.segments.iter().cloned()).text().to_owned();
        self.guess = Some((passage.times(0..passage.len()), outcome));
        self.partials.filter(|_| !text.is_empty()).map_or(Ok(()), |_| tell(report, Heard::Partial(text)))
    }

    /// Transcribes the open passage, or else some of those that wait.
    fn hear(&mut self, open: Option<&Passage>, priority: Priority, report: Report<'_>) -> Result<Vec<Outcome>> {
        let Self { ear, task, backlog, reached, .. } = self;
        let (passages, mut outcomes, started) =
            (Vec::from_iter(backlog.passages().chain(open)), Vec::new(), Instant::now());
        let (start, end) = (passages[0].times(0..0).start, passages[passages.len() - 1].times(0..usize::MAX).end);
        let mut progress = |done: f32| {
            *reached = (*reached).max(start + (end - start).mul_f32(if open.is_some() { 0.0 } else { done.min(1.0) }));
            report(Heard::Progress(*reached))
        };
        ear.lend(&mut progress, &mut |whisper, progress| {
            whisper.hear(&passages, task, backlog.memory, priority, progress).map(|heard| outcomes = heard)
        })?;
        self.took = started.elapsed();
        Ok(outcomes)
    }
}

fn tell(report: Report<'_>, heard: Heard) -> Result<()> {
    if report(heard).is_break() { Err(Error::Cancelled) } else { Ok(()) }
}

impl fmt::Debug for Listener<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener").field("time", &self.cutter.now).finish_non_exhaustive()
    }
}
