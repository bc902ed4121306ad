//! Renders a model's Jinja chat template as transformers does.

use std::ffi::CString;

use minijinja::{Environment, ErrorKind, context};

use super::{Message, Role};
use crate::{Error, Result};

const NAME: &str = "chat";
/// Stops a template that loops for ever. Real ones use about a hundred for each message.
const FUEL: u64 = 50_000_000;

#[derive(Debug)]
pub(super) struct Template {
    environment: Environment<'static>,
    /// Some refuse a system message, and some drop it silently.
    takes_system: bool,
}

impl Template {
    pub fn new(source: &str, bos: &str, eos: &str, reasoning: bool) -> Result<Self> {
        let mut environment = Environment::new();
        environment.set_trim_blocks(true);
        environment.set_lstrip_blocks(true);
        environment.set_fuel(Some(FUEL));
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", |message: String| -> Result<(), _> {
            Err(minijinja::Error::new(ErrorKind::InvalidOperation, message))
        });
        let now = local_time();
        environment.add_function("strftime_now", move |format: &str| strftime(format, &now));
        environment.add_global("bos_token", bos);
        environment.add_global("eos_token", eos);
        environment.add_global("enable_thinking", reasoning);
        // transformers' own tags, which mark the assistant's text for training.
        let source = [(" endgeneration ", " endif "), (" generation ", " if true ")].iter().fold(
            source.to_owned(),
            |source, (tag, plain)| {
                ["{%", "{%-"]
                    .iter()
                    .fold(source, |source, open| source.replace(&format!("{open}{tag}"), &format!("{open}{plain}")))
            },
        );
        environment.add_template_owned(NAME, source).map_err(unusable)?;

        let mut template = Self { environment, takes_system: true };
        let (system, user) = (Message::new(Role::System, "probe-1"), Message::new(Role::User, "probe-2"));
        if !template.render(vec![user.clone()])?.contains(&user.content) {
            return Err(unusable("it leaves out the user's message"));
        }
        template.takes_system =
            template.render(vec![system.clone(), user]).is_ok_and(|prompt| prompt.contains(&system.content));
        Ok(template)
    }

    /// The prompt after which the assistant speaks.
    pub fn render(&self, mut messages: Vec<Message>) -> Result<String> {
        if !self.takes_system && messages.len() > 1 && messages[0].role == Role::System {
            let system = messages.remove(0);
            messages[0].content.insert_str(0, &format!("{}\n\n", system.content));
        }
        let template = self.environment.get_template(NAME).map_err(unusable)?;
        template.render(context! { messages, add_generation_prompt => true }).map_err(unusable)
    }
}

pub(super) fn unusable(reason: impl std::fmt::Display) -> Error {
    Error::ChatTemplate(reason.to_string())
}

/// Fixed for the conversation, since a changed date would void its cache.
#[derive(Clone, Copy)]
struct LocalTime(libc::tm);

// SAFETY: its one pointer is to the static name of a time zone.
unsafe impl Send for LocalTime {}
// SAFETY: as for `Send`.
unsafe impl Sync for LocalTime {}

fn local_time() -> LocalTime {
    // SAFETY: zeros are a valid `tm`, and both pointers are valid.
    unsafe {
        let mut time = std::mem::zeroed();
        libc::localtime_r(&libc::time(std::ptr::null_mut()), &mut time);
        LocalTime(time)
    }
}

/// Python's `strftime` is C's.
fn strftime(format: &str, time: &LocalTime) -> String {
    let (format, mut text) = (CString::new(format).unwrap_or_default(), [0_u8; 256]);
    // SAFETY: the output has the length given, and the format is a C string.
    let length = unsafe { libc::strftime(text.as_mut_ptr().cast(), text.len(), format.as_ptr(), &time.0) };
    String::from_utf8_lossy(&text[..length]).into_owned()
}
