//! The decoders, and the names of the codecs that have none.

use std::sync::LazyLock;

use anyhow::{Error, Result, anyhow};
use symphonia::core::codecs::audio::well_known::{self as id, profiles};
use symphonia::core::codecs::audio::{AudioCodecParameters, AudioDecoder, AudioDecoderOptions};
use symphonia::core::codecs::registry::CodecRegistry;
use symphonia::core::errors::Error as MediaError;
use symphonia_adapter_libopus::OpusDecoder;

static DECODERS: LazyLock<CodecRegistry> = LazyLock::new(|| {
    let mut registry = CodecRegistry::new();
    symphonia::default::register_enabled_codecs(&mut registry);
    registry.register_audio_decoder::<OpusDecoder>();
    registry
});

/// Makes the decoder for a track, or an error that names its codec.
pub fn decoder(params: &AudioCodecParameters) -> Result<Box<dyn AudioDecoder>> {
    let mut params = params.clone();
    if params.codec == id::CODEC_ID_OPUS {
        // WebM may give the microphone's rate, which need not be one that Opus decodes to.
        params.with_sample_rate(48_000);
    }
    DECODERS.make_audio_decoder(&params, &AudioDecoderOptions::default()).map_err(|error| match error {
        MediaError::Unsupported(_) => unsupported(&name(&params)),
        other => other.into(),
    })
}

/// The error for a codec or a format that cannot be decoded.
pub fn unsupported(name: &str) -> Error {
    anyhow!("{name} is not supported: convert it, for example with `ffmpeg -i FILE out.wav`")
}

fn name(params: &AudioCodecParameters) -> String {
    let channels = params.channels.as_ref().map_or(0, |layout| layout.count());
    let name = match params.codec {
        id::CODEC_ID_AAC if channels > 2 => return format!("AAC with {channels} channels"),
        id::CODEC_ID_OPUS => return format!("Opus with {channels} channels"),
        id::CODEC_ID_AAC => match params.profile {
            Some(profiles::CODEC_PROFILE_AAC_HE) => "HE-AAC",
            Some(profiles::CODEC_PROFILE_AAC_HE_V2) => "HE-AAC v2",
            _ => "AAC other than mono or stereo AAC-LC (such as HE-AAC)",
        },
        id::CODEC_ID_AC3 => "AC-3",
        id::CODEC_ID_EAC3 => "E-AC-3",
        id::CODEC_ID_AC4 => "AC-4",
        id::CODEC_ID_DCA => "DTS",
        id::CODEC_ID_TRUEHD => "TrueHD",
        id::CODEC_ID_MP1 => "MP1",
        id::CODEC_ID_SPEEX => "Speex",
        id::CODEC_ID_MUSEPACK => "Musepack",
        id::CODEC_ID_TTA => "TTA",
        id::CODEC_ID_WAVPACK => "WavPack",
        id::CODEC_ID_WMA => "WMA",
        other => match DECODERS.get_audio_decoder(other) {
            Some(known) => return format!("this kind of {}", known.codec.info.long_name),
            None => return format!("its audio codec (number {other})"),
        },
    };
    name.to_owned()
}
