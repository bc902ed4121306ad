//! What the library and ggml trace, on any thread.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::{Mutex, Once};

use tracing::field::Field;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;

/// Each field as it prints.
pub type Event = HashMap<&'static str, String>;

static EVENTS: Mutex<Option<Vec<Event>>> = Mutex::new(None);

struct Recorder;

impl<S: tracing::Subscriber> Layer<S> for Recorder {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        if let Some(events) = EVENTS.lock().unwrap().as_mut() {
            let mut fields = Event::new();
            event.record(&mut |field: &Field, value: &dyn Debug| {
                drop(fields.insert(field.name(), format!("{value:?}")))
            });
            events.push(fields);
        }
    }
}

/// Records while it lasts. The whole process shares one, so its test must run alone.
pub struct Recording(());

impl Recording {
    pub fn start() -> Self {
        static INSTALL: Once = Once::new();
        INSTALL.call_once(|| tracing_subscriber::registry().with(Recorder).init());
        *EVENTS.lock().unwrap() = Some(Vec::new());
        Self(())
    }

    /// The events since the last call whose message contains `text`.
    pub fn take(&self, text: &str) -> Vec<Event> {
        let mut events = EVENTS.lock().unwrap().replace(Vec::new()).unwrap();
        events.retain(|event| event["message"].contains(text));
        events
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        *EVENTS.lock().unwrap() = None;
    }
}
