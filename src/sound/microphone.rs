//! The system's default input, through cpal.

use std::sync::mpsc;

use anyhow::{Context, Result};
use cpal::ErrorKind;
use cpal::traits::{DeviceTrait, HostTrait, StreamTrait};
use ggml_audio::Chunk;

use super::Feed;
use super::feed::Outlet;

impl Feed {
    /// Returns once it is recording.
    pub fn microphone() -> Result<Self> {
        let (opened, opening) = mpsc::channel();
        // A stream must stay on the thread that made it.
        let feed = Self::start("the microphone".to_owned(), true, move |outlet, _| {
            let (ended, ending) = mpsc::channel();
            let _stream = record(outlet, ended).map_err(|error| opened.send(error));
            drop(opened);
            ending.recv().map_or(Ok(()), |error| Err(error).context("the microphone has failed"))
        });
        opening.recv().map_or(Ok(feed), |error| Err(error.context("cannot open the microphone")))
    }
}

fn record(outlet: &Outlet, ended: mpsc::Sender<anyhow::Error>) -> Result<cpal::Stream> {
    let device = cpal::default_host().default_input_device().context("the system has no input device")?;
    let config = device.default_input_config()?.config();
    let (sample_rate, channels) = (config.sample_rate, config.channels.into());
    let (sound, warnings, unheard) = (outlet.clone(), outlet.clone(), ended.clone());
    let take = move |samples: &[f32], _: &_| {
        sound.send(Chunk { samples: samples.to_vec(), sample_rate, channels }).err().map(|error| unheard.send(error));
    };
    let fail = move |error: cpal::Error| match error.kind() {
        ErrorKind::Xrun => _ = warnings.warn("some sound from the microphone was lost".to_owned()),
        ErrorKind::DeviceChanged | ErrorKind::RealtimeDenied => {}
        _ => _ = ended.send(error.into()),
    };
    let stream = device.build_input_stream(config, take, fail, None)?;
    stream.play()?;
    Ok(stream)
}
