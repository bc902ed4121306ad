//! llama.cpp's chat templates and output parsers, as safe calls.

use std::ffi::{CString, c_char};
use std::ptr::{self, NonNull};
use std::thread;

use ggml_sys as sys;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::ToolCall;
use crate::{Error, Llama, Result, native};

const MAX_SOURCE_BYTES: usize = 256 << 10;

/// How much a template may do, in steps of its interpreter. Real ones take a few hundred for each message.
#[derive(Clone, Copy, Debug)]
pub(super) struct Work(usize);

impl Work {
    const BASE: Self = Self(1_000_000);
    /// llama.cpp counts bytes, and this many for each step.
    const BYTES_FOR_A_STEP: usize = 256;

    /// Some templates, such as Gemma 4's, look at every other message for each one. Up to this many, they may.
    const PAIRED_MESSAGES: usize = 1024;

    pub fn for_request(messages: usize, message_bytes: usize, schema_bytes: usize) -> Self {
        let pairs = messages.min(Self::PAIRED_MESSAGES).pow(2);
        Self(Self::BASE.0 + 5000 * messages + 64 * pairs + message_bytes / 4 + 32 * schema_bytes)
    }

    pub fn is_exceeded(error: &Error) -> bool {
        matches!(error, Error::ChatTemplate(reason) if reason.contains("too much work"))
    }

    /// Runs a call with its limit, on a thread of its own: llama.cpp recurses over templates, schemas and the
    /// values that a template nests. The stack takes memory only as far as it is used.
    fn run<T: Send>(self, call: impl FnOnce(usize) -> Result<T> + Send) -> Result<T> {
        let stack = (32 << 20) + 64 * self.0.min(2 * Self::BASE.0);
        thread::scope(|scope| {
            let builder = thread::Builder::new().name("ggml-template".to_owned()).stack_size(stack);
            let thread = builder.spawn_scoped(scope, || call(self.0 * Self::BYTES_FOR_A_STEP));
            let refused = |_| Error::OutOfHostMemory { needed: stack as u64, available: crate::host::memory().free };
            thread.map_err(refused)?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
}

#[derive(Debug)]
pub(super) struct Template(NonNull<sys::chat_template>);

// SAFETY: it holds no reference to the model, and is only read once it is made.
unsafe impl Send for Template {}
// SAFETY: as for `Send`. llama.cpp's server shares templates between threads too.
unsafe impl Sync for Template {}

/// What llama.cpp has found that a template supports.
#[derive(Debug, Deserialize)]
pub(super) struct Capabilities {
    pub supports_tools: bool,
    pub supports_parallel_tool_calls: bool,
    pub reasoning_effort_levels: Vec<String>,
}

/// A prompt, and what is known of the reply that follows it.
#[derive(Debug, Default, Deserialize)]
pub(super) struct Layout {
    pub parts: Vec<Part>,
    /// The end of the prompt, with which the assistant's turn begins.
    pub generation_prompt: String,
    pub grammar: Option<ReplyGrammar>,
    /// Regular expressions. A call begins at the first group of a match, or else at its start.
    pub triggers: Vec<String>,
    /// The marks that the parser has to see.
    pub preserved: Vec<String>,
    /// Texts that end the reply.
    pub stops: Vec<String>,
    pub reasons: bool,
    pub reasoning_start: String,
    pub reasoning_ends: Vec<String>,
}

#[derive(Debug, Deserialize)]
pub(super) struct Part {
    pub text: String,
    /// Whether it is known to come from the request. Some filters lose this.
    pub is_input: bool,
}

#[derive(Debug, Deserialize)]
pub(super) struct ReplyGrammar {
    pub gbnf: String,
    pub start: GrammarStart,
    /// What ends a string in a format that writes it without quotes.
    #[serde(default)]
    pub string_end: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum GrammarStart {
    /// It describes the generation prompt and the reply.
    GenerationPrompt,
    /// It describes the reply alone.
    Reply,
    /// It describes the reply from a trigger on.
    Trigger,
    /// As `GenerationPrompt`, but it may be enforced only once the parser has found a call.
    Call,
}

impl Layout {
    pub fn prompt(&self) -> String {
        self.parts.iter().map(|part| &*part.text).collect()
    }

    /// Whether the model is reasoning at the end of this start of its turn.
    pub fn is_reasoning_after(&self, text: &str) -> bool {
        let since = if self.reasoning_start.is_empty() { Some(0) } else { text.rfind(&self.reasoning_start) };
        self.reasons && since.is_some_and(|since| !self.reasoning_ends.iter().any(|end| text[since..].contains(end)))
    }
}

impl Template {
    /// With `None`, the model's own. Also gives its source.
    pub fn new(model: &Llama, source: Option<&str>) -> Result<(Self, String)> {
        let own = |name: *const c_char| {
            // SAFETY: the model is alive, and returns null or a C string of its own.
            unsafe { native::string(sys::llama_model_chat_template(model.as_ptr(), name)) }
        };
        // As a file, a template may have been saved with a byte order mark.
        let given = source.map(|source| source.trim_start_matches('\u{FEFF}'));
        let source = given.map_or_else(|| own(ptr::null()) + &own(c"tool_use".as_ptr()), str::to_owned);
        if source.trim().is_empty() {
            return Err(unusable(
                given.map_or(format!("{} has none", model.path().display()), |_| "it is empty".into()),
            ));
        }
        // llama.cpp also parses the model's template for speech.
        if source.len().max(own(c"tts".as_ptr()).len()) > MAX_SOURCE_BYTES {
            return Err(unusable(format!("it is longer than the limit of {MAX_SOURCE_BYTES} bytes")));
        }
        let given = CString::new(given.unwrap_or_default()).map_err(|_| unusable("it contains NUL"))?;
        let template = Work::BASE.run(|work| {
            // SAFETY: the model is alive, and the source is a C string.
            let raw = native::call(|| unsafe { sys::try_chat_template_init(model.as_ptr(), given.as_ptr(), work) })?;
            NonNull::new(raw).map(Self).ok_or_else(native::engine_error)
        });
        Ok((template.map_err(blame_template)?, source))
    }

    pub fn capabilities(&self) -> Result<Capabilities> {
        // SAFETY: the template is alive.
        result_of(|| unsafe { sys::try_chat_template_caps(self.as_ptr()) })
    }

    /// The output with these variables and no others.
    pub fn run(&self, variables: &Value) -> Result<String> {
        let variables = c_json(variables);
        // SAFETY: the template is alive, and the variables are a C string.
        Work::BASE
            .run(|work| result_of(|| unsafe { sys::try_chat_template_run(self.as_ptr(), variables.as_ptr(), work) }))
    }

    /// The request's fields are those that chat-shim.cpp reads.
    pub fn apply(&self, request: &Value, work: Work) -> Result<(Layout, Parser)> {
        let request = c_json(request);
        work.run(|work| {
            let mut parser = ptr::null_mut();
            // SAFETY: the template is alive, and the request is a C string.
            let layout = result_of(|| unsafe {
                sys::try_chat_template_apply(self.as_ptr(), request.as_ptr(), work, &mut parser)
            });
            let parser = NonNull::new(parser).map(Parser);
            Ok((layout?, parser.ok_or_else(native::engine_error)?))
        })
        .map_err(blame_template)
    }

    fn as_ptr(&self) -> *mut sys::chat_template {
        self.0.as_ptr()
    }
}

impl Drop for Template {
    fn drop(&mut self) {
        // Freeing recurses too. If there is no memory for a thread, the template is left.
        let _ = Work::BASE.run(|_| {
            // SAFETY: it is ours, and not used again.
            unsafe { sys::chat_template_free(self.as_ptr()) };
            Ok(())
        });
    }
}

/// Reads replies in one template's format.
#[derive(Debug)]
pub(super) struct Parser(NonNull<sys::chat_parser>);

// SAFETY: it is plain data.
unsafe impl Send for Parser {}

#[derive(Debug, Default, Deserialize)]
pub(super) struct Parsed {
    pub text: String,
    pub reasoning: String,
    /// The last may be incomplete. An id is empty unless the model writes one.
    pub calls: Vec<ToolCall>,
}

impl Parser {
    /// Reads a reply from its start. `None` means that it is not in the format.
    pub fn parse(&self, generation_prompt: &str, reply: &str, is_partial: bool) -> Result<Option<Parsed>> {
        let text = [generation_prompt, reply].concat();
        // SAFETY: the parser is alive, and the text has the length given.
        result_of(|| unsafe { sys::try_chat_parse(self.0.as_ptr(), text.as_ptr().cast(), text.len(), is_partial) })
    }
}

impl Drop for Parser {
    fn drop(&mut self) {
        // SAFETY: it is ours.
        unsafe { sys::chat_parser_free(self.0.as_ptr()) };
    }
}

pub(super) fn unusable(reason: impl std::fmt::Display) -> Error {
    Error::ChatTemplate(reason.to_string())
}

/// llama.cpp's messages quote the template over several lines, and end with the reason.
fn blame_template(error: Error) -> Error {
    match error {
        Error::Engine(message) => unusable(match message.split_once("\nError: ") {
            Some((_, reason)) => reason.trim_start_matches("Jinja Exception: ").to_owned(),
            None => message.split_whitespace().collect::<Vec<_>>().join(" "),
        }),
        other => other,
    }
}

fn c_json(value: &Value) -> CString {
    CString::new(value.to_string()).expect("JSON escapes NUL")
}

fn result_of<T: DeserializeOwned>(call: impl FnOnce() -> *const c_char) -> Result<T> {
    // SAFETY: the shim returns null or a C string that lasts until this thread's next call.
    let text = native::call(|| unsafe { native::string(call()) })?;
    serde_json::from_str(&text).map_err(|error| Error::Engine(format!("llama.cpp's result cannot be read: {error}")))
}
