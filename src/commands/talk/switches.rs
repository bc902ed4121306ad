//! Collects a turn's switches.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ggml_safe::{Bytes, Switch};
use serde_json::{Value, json};

use crate::console;

#[derive(Clone, Default)]
pub struct Switches(Arc<Mutex<Vec<Switch>>>);

impl Switches {
    /// Pages that arrive during a model's later calls are part of the same switch.
    pub fn recorder(&self) -> impl Fn(&Switch) + use<> {
        let switches = self.clone();
        move |switch| {
            let mut list = switches.list();
            match list.last_mut().filter(|last| last.to == switch.to) {
                Some(last) => {
                    last.bytes_in += switch.bytes_in;
                    last.bytes_out += switch.bytes_out;
                    last.bytes_evicted += switch.bytes_evicted;
                    last.waited += switch.waited;
                }
                None => list.push(switch.clone()),
            }
        }
    }

    pub fn clear(&self) {
        self.list().clear();
    }

    /// Prints a line if there has just been a switch to `model`.
    pub fn show(&self, model: &str) {
        if let Some(switch) = self.list().last().filter(|switch| switch.to == model) {
            let (bytes_in, bytes_out) = (Bytes(switch.bytes_in), Bytes(switch.bytes_out));
            console::note(format!("switch to {model}: {bytes_in} in, {bytes_out} out, {:.0} ms", milliseconds(switch)));
        }
    }

    pub fn as_json(&self) -> Value {
        let describe = |switch: &Switch| {
            json!({
                "to": switch.to,
                "bytes_in": switch.bytes_in,
                "bytes_out": switch.bytes_out,
                "bytes_evicted": switch.bytes_evicted,
                "ms": milliseconds(switch),
            })
        };
        self.list().iter().map(describe).collect()
    }

    fn list(&self) -> MutexGuard<'_, Vec<Switch>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn milliseconds(switch: &Switch) -> f64 {
    switch.waited.as_micros() as f64 / 1e3
}
