//! Reads sound on a thread of its own, so that a live source never waits for the models, and gives it to a listener.

use std::cell::Cell;
use std::io::{self, IsTerminal};
use std::num::NonZero;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ggml_audio::{Chunk, Reader};
use ggml_safe::{Error, Heard, Listener};

use super::progress::Progress;
use crate::console;

/// The silence that ends an utterance.
pub const PAUSE: Duration = Duration::from_millis(800);
/// The queue holds this many pieces of this many samples, which is 32 MiB and a minute or more.
const QUEUE: usize = 4096;
const PIECE: usize = 2048;
/// Sound that comes this far ahead of the clock is a recording.
const MOST_LEAD: Duration = Duration::from_secs(3);
/// A source that gives nothing for this long has ended its utterance.
const STALL: Duration = Duration::from_secs(2);
const CANCEL_INTERVAL: Duration = Duration::from_millis(50);

enum Item {
    Length(Duration),
    Sound(Chunk),
    Warning(String),
}

/// Whether sound is coming as it is spoken.
#[derive(Clone)]
pub struct Liveness(Arc<AtomicBool>);

pub struct Feed {
    pub name: String,
    pub liveness: Liveness,
    items: Receiver<Result<Item>>,
    is_ended: Cell<bool>,
}

/// The thread's end of the queue.
#[derive(Clone)]
pub(super) struct Outlet(SyncSender<Result<Item>>);

impl Liveness {
    pub fn is_live(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

impl Outlet {
    pub fn send(&self, Chunk { samples, sample_rate, channels }: Chunk) -> Result<()> {
        let pieces = samples.chunks(PIECE.next_multiple_of(channels.max(1)));
        pieces
            .map(|piece| Item::Sound(Chunk { samples: piece.to_vec(), sample_rate, channels }))
            .try_for_each(|item| self.put(item))
    }

    pub fn warn(&self, warning: String) -> Result<()> {
        self.put(Item::Warning(warning))
    }

    fn put(&self, item: Item) -> Result<()> {
        self.0.send(Ok(item)).or(Err(Error::Cancelled.into()))
    }
}

impl Feed {
    /// A failure to read comes out of [`Self::play`].
    pub fn open(path: &Path, track: Option<NonZero<usize>>) -> Self {
        let (path, is_piped) = (path.to_owned(), super::is_standard_input(path));
        let name = if is_piped { "standard input".to_owned() } else { format!("{path:?}") };
        let may_be_live = is_piped || !path.is_file();
        Self::start(name.clone(), may_be_live, move |outlet, liveness| {
            ensure!(
                !(is_piped && io::stdin().is_terminal()),
                "cannot read {name}: it is a terminal: pipe a recording in, or name a file"
            );
            let mut reader = if is_piped { Reader::new(io::stdin(), &name, track) } else { Reader::open(path, track) }?;
            reader.announced().map_or(Ok(()), |length| outlet.put(Item::Length(length)))?;
            let (mut asked, mut lead, mut spare) = (Instant::now(), Duration::ZERO, 0.0);
            for chunk in &mut reader {
                // Live sound keeps us waiting for as long as it lasts, and half of that is taken as proof.
                let (chunk, waited) = (chunk?, 2 * asked.elapsed());
                lead = (lead + chunk.duration()).saturating_sub(waited).min(2 * MOST_LEAD);
                spare += waited.as_secs_f64() - chunk.duration().as_secs_f64();
                liveness.0.store(may_be_live && lead < MOST_LEAD, Ordering::Relaxed);
                outlet.send(chunk)?;
                asked = Instant::now();
            }
            // A short recording ends before it can get ahead.
            liveness.0.fetch_and(spare > 0.0, Ordering::Relaxed);
            reader.damage().map_or(Ok(()), |damage| outlet.warn(format!("{name} {damage}")))
        })
    }

    pub(super) fn start(
        name: String,
        may_be_live: bool,
        read: impl FnOnce(&Outlet, &Liveness) -> Result<()> + Send + 'static,
    ) -> Self {
        let ((sender, items), liveness) = (mpsc::sync_channel(QUEUE), Liveness(Arc::new(may_be_live.into())));
        let feed = Self { name, liveness: liveness.clone(), items, is_ended: Cell::new(false) };
        thread::spawn(move || {
            let outlet = Outlet(sender);
            // Nobody may be listening any more.
            read(&outlet, &liveness).err().map(|error| outlet.0.send(Err(error)));
        });
        feed
    }

    /// Has [`Self::play`] finish with the sound that has come so far.
    pub fn end(&self) {
        self.is_ended.set(true);
    }

    /// Gives the listener all the sound, with progress on standard error if `shows_progress`. `pause` says after how much
    /// silence an utterance ends. Sound that breaks off is transcribed as far as it came, before the error is returned.
    pub fn play(
        &self,
        mut listener: Listener<'_>,
        shows_progress: bool,
        pause: impl Fn() -> Option<Duration>,
        mut report: impl FnMut(Heard) -> Result<()>,
    ) -> Result<()> {
        let (mut progress, mut failure) = (Progress::new(), None);
        let mut tell = |heard, progress: &mut Progress| {
            if let (Heard::Progress(time), true) = (&heard, shows_progress && !self.liveness.is_live()) {
                progress.reach(*time);
            }
            failure = report(heard).err();
            if failure.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        let (mut broken, mut latest) = (Ok(()), Instant::now());
        let result = loop {
            let item = match self.is_ended.get() {
                true => self.items.try_recv().or(Err(RecvTimeoutError::Disconnected)),
                false => self.items.recv_timeout(CANCEL_INTERVAL),
            };
            let pushed = match item {
                Ok(Ok(Item::Sound(Chunk { samples, sample_rate, channels }))) => {
                    listener.set_pause(pause());
                    listener
                        .push(&samples, sample_rate, channels, |heard| tell(heard, &mut progress))
                        .inspect(|()| latest = Instant::now())
                }
                Ok(Ok(Item::Length(length))) => {
                    progress.length = Some(length);
                    continue;
                }
                Ok(Ok(Item::Warning(warning))) => {
                    console::note(format!("warning: {warning}"));
                    continue;
                }
                Ok(Err(error)) => {
                    broken = Err(error);
                    continue;
                }
                Err(RecvTimeoutError::Timeout) if latest.elapsed() > STALL && pause().is_some() => {
                    latest = Instant::now();
                    listener.flush(|heard| tell(heard, &mut progress))
                }
                Err(RecvTimeoutError::Timeout) => {
                    tell(Heard::Progress(Duration::ZERO), &mut progress).continue_value().ok_or(Error::Cancelled)
                }
                Err(RecvTimeoutError::Disconnected) => break listener.finish(|heard| tell(heard, &mut progress)),
            };
            match pushed {
                Err(Error::InvalidArgument(reason)) => {
                    broken = Err(anyhow::anyhow!("cannot read {}: {reason}", self.name));
                    break listener.finish(|heard| tell(heard, &mut progress));
                }
                Err(error) => break Err(error),
                Ok(()) => {}
            }
        };
        failure.map_or(result.map_err(Into::into), Err).and(broken)
    }
}
