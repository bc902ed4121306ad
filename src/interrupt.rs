//! Ctrl-C stops the work in hand. With none, or pressed twice, it ends the program.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use signal_hook::consts::SIGINT;
use signal_hook::flag;

/// What a shell reports for a program that Ctrl-C ended.
pub const EXIT_STATUS: u8 = 130;

/// Whether Ctrl-C would end the program, which is also the case once it has been pressed.
#[derive(Clone)]
pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    pub fn install() -> Result<Self> {
        let is_fatal = Arc::new(AtomicBool::new(true));
        flag::register_conditional_default(SIGINT, Arc::clone(&is_fatal))?;
        flag::register(SIGINT, Arc::clone(&is_fatal))?;
        Ok(Self(is_fatal))
    }

    /// Runs work that calls [`Self::check`] as it goes.
    pub fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        self.0.store(false, Ordering::SeqCst);
        let result = work();
        self.0.store(true, Ordering::SeqCst);
        result
    }

    pub fn check(&self) -> ControlFlow<()> {
        if self.0.load(Ordering::SeqCst) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    /// The same as an error.
    pub fn result(&self) -> Result<()> {
        Ok(self.check().continue_value().ok_or(ggml_safe::Error::Cancelled)?)
    }
}

pub fn is_cause_of(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(ggml_safe::Error::Cancelled))
}
