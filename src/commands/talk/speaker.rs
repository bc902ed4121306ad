//! Cuts a stream of sound into turns, on a thread that keeps listening while a reply is given.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;

use anyhow::Result;
use ggml_safe::{Error, Heard, Listener, Transcript};

use crate::sound::{Feed, PAUSE};

/// How many utterances the listening may be ahead of the replies.
const BACKLOG: usize = 16;

/// One that has begun. Its words come when it ends, if it has any.
type Utterance = Receiver<String>;

pub struct Speaker<'a> {
    is_live: &'a dyn Fn() -> bool,
    utterances: Receiver<Utterance>,
    /// The words that have interrupted a reply.
    next: Option<String>,
}

/// Listens for as long as `talk` runs.
pub fn follow(feed: Feed, listener: Listener<'_>, talk: impl FnOnce(&mut Speaker<'_>) -> Result<()>) -> Result<()> {
    let ((begun, utterances), liveness, wanted) = (mpsc::sync_channel(BACKLOG), feed.liveness.clone(), Arc::new(()));
    let is_wanted = Arc::downgrade(&wanted);
    thread::scope(|scope| {
        let listening = scope.spawn(move || listen(&feed, listener, &begun, || is_wanted.strong_count() > 0));
        let talked = talk(&mut Speaker { is_live: &|| liveness.is_live(), utterances, next: None });
        drop(wanted);
        talked.and(listening.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

fn listen(
    feed: &Feed,
    listener: Listener<'_>,
    begun: &SyncSender<Utterance>,
    is_wanted: impl Fn() -> bool,
) -> Result<()> {
    let (mut segments, mut ending) = (Vec::new(), None);
    feed.play(
        listener,
        false,
        || Some(PAUSE),
        |heard| {
            match heard {
                Heard::SpeechStart(_) => {
                    let (end, utterance) = mpsc::channel();
                    ending = begun.send(utterance).ok().map(|()| end);
                }
                Heard::Segment(segment) => segments.push(segment),
                Heard::UtteranceEnd(_) => {
                    let words = Transcript::from_iter(segments.drain(..)).text().to_owned();
                    ending.take().filter(|_| !words.is_empty()).map(|end| end.send(words));
                }
                _ => {}
            }
            if is_wanted() { Ok(()) } else { Err(Error::Cancelled.into()) }
        },
    )
}

impl Speaker<'_> {
    /// Waits for the next words, or for the end of the sound.
    pub fn next_words(&mut self) -> Option<String> {
        self.next.take().or_else(|| self.utterances.iter().find_map(|utterance| utterance.recv().ok()))
    }

    /// Call between the tokens of a reply. If someone has begun to speak, this waits for the end of that, and returns
    /// whether it had words. So a cough only holds a reply up. A recording never interrupts.
    pub fn interrupts(&mut self) -> bool {
        if self.next.is_none() && (self.is_live)() {
            self.next = self.utterances.try_iter().find_map(|utterance| utterance.recv().ok());
        }
        self.next.is_some()
    }
}
