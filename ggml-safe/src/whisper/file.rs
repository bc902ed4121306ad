//! Feeds a model file to whisper.cpp, which would take a damaged one on trust.

use std::ffi::c_void;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::ptr::NonNull;

use ggml_sys as sys;

use super::mel::FREQUENCY_BINS;
use crate::owner::Turn;
use crate::upload::Upload;
use crate::{Error, Result, native};

/// The numbers before the mel filters.
const HEADER_FIELDS: usize = 14;
/// Longer than any token or tensor name, and any valid set of mel filters.
const LONGEST_FIELD: usize = 1 << 20;

/// Has whisper.cpp read the header and allocate the tensors, and returns them unfilled.
pub(super) fn open(turn: &Turn<'_>, path: &Path, mut params: sys::whisper_context_params) -> Result<(Model, Upload)> {
    let (file, _) = open_checked(path)?;
    let mut upload = Upload::new(path);
    upload.add_file(file.try_clone().map_err(Error::io(path))?)?;
    let mut reader = Reader { file: BufReader::new(file), upload, path, is_at_end: false, failure: None };

    let mut loader = sys::whisper_model_loader {
        context: (&raw mut reader).cast(),
        read: Some(read),
        eof: Some(eof),
        close: Some(close),
    };
    params.defer_tensor = Some(defer_tensor);
    // SAFETY: the loader and its reader outlive the call, and the header has been checked.
    let raw = native::call(|| unsafe { sys::try_whisper_init_with_params_no_state(&mut loader, params) });
    let blame_file = |error| if let Error::Engine(reason) = error { Error::invalid_file(path, reason) } else { error };
    let model = raw.map_err(blame_file).map(|raw| NonNull::new(raw).map(Model));
    if let Some(failure) = reader.failure {
        return Err(failure);
    }
    let model = model?.ok_or_else(|| turn.explain(|| Error::invalid_file(path, native::logged_error())))?;
    Ok((model, reader.upload))
}

/// whisper.cpp's context: the weights and the vocabulary.
#[derive(Debug)]
pub(super) struct Model(pub NonNull<sys::whisper_context>);

impl Drop for Model {
    fn drop(&mut self) {
        // SAFETY: it is ours, and its states have been freed.
        unsafe { sys::whisper_free(self.0.as_ptr()) };
    }
}

/// Checks a model's header, and returns the size of its vocabulary.
pub(super) fn vocabulary_size(path: &Path) -> Result<usize> {
    open_checked(path).map(|(_, header)| header.vocabulary)
}

/// A weight for each frequency bin of each band.
pub(super) fn mel_filters(path: &Path) -> Result<Vec<f32>> {
    let (file, header) = open_checked(path)?;
    let mut filters = vec![0.0; header.bands * FREQUENCY_BINS];
    read_at(&file, bytemuck::cast_slice_mut(&mut filters), HEADER_FIELDS * 4)
        .map_err(|reason| Error::invalid_file(path, reason))?;
    Ok(filters)
}

struct Header {
    vocabulary: usize,
    bands: usize,
}

fn open_checked(path: &Path) -> Result<(File, Header)> {
    let file = File::open(path).map_err(Error::io(path))?;
    check_header(&file).map(|header| (file, header)).map_err(|reason| Error::invalid_file(path, reason))
}

fn read_at(file: &File, bytes: &mut [u8], offset: usize) -> Result<(), String> {
    file.read_exact_at(bytes, offset as u64).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => "the file is too short to be a whisper model".to_owned(),
        _ => error.to_string(),
    })
}

/// ggml aborts on the shapes and types that a wrong header leads to.
fn check_header(file: &File) -> Result<Header, String> {
    let mut fields = [0_i32; HEADER_FIELDS];
    read_at(file, bytemuck::cast_slice_mut(&mut fields), 0)?;
    let [
        magic,
        vocabulary,
        audio_context,
        width,
        heads,
        layers,
        text_context,
        text_width,
        text_heads,
        text_layers,
        mels,
        file_type,
        filter_mels,
        bins,
    ] = fields;
    if magic.cast_unsigned() != sys::GGML_FILE_MAGIC {
        return Err("not a whisper model in ggml format".to_owned());
    }
    let block = match file_type % sys::GGML_QNT_VERSION_FACTOR as i32 {
        sys::GGML_FTYPE_ALL_F32 | sys::GGML_FTYPE_MOSTLY_F16 => 1,
        sys::GGML_FTYPE_MOSTLY_Q4_0
        | sys::GGML_FTYPE_MOSTLY_Q4_1
        | sys::GGML_FTYPE_MOSTLY_Q8_0..=sys::GGML_FTYPE_MOSTLY_Q5_1 => 32,
        sys::GGML_FTYPE_MOSTLY_Q2_K..=sys::GGML_FTYPE_MOSTLY_Q6_K => 256,
        other => return Err(format!("its weights have the unsupported type {other}")),
    };
    let checks = [
        ("vocabulary size", (51864..=51866).contains(&vocabulary)),
        ("context sizes", (2..=8192).contains(&audio_context) && (16..=2048).contains(&text_context)),
        ("width", (1..=8192).contains(&width) && width == text_width && width % block == 0),
        ("head counts", [heads, text_heads].iter().all(|&heads| heads > 0 && width % heads == 0)),
        ("layer counts", [layers, text_layers].iter().all(|layers| (1..=32).contains(layers))),
        ("mel filters", (1..=256).contains(&mels) && filter_mels == mels && bins == FREQUENCY_BINS as i32),
    ];
    checks
        .iter()
        .find(|(_, is_valid)| !is_valid)
        .map_or(Ok(Header { vocabulary: vocabulary as usize, bands: mels as usize }), |(what, _)| {
            Err(format!("the header is damaged: invalid {what}"))
        })
}

struct Reader<'a> {
    file: BufReader<File>,
    upload: Upload,
    path: &'a Path,
    is_at_end: bool,
    failure: Option<Error>,
}

/// Past the end it gives zeros, with which whisper.cpp gets to its first check for the end.
unsafe extern "C" fn read(data: *mut c_void, output: *mut c_void, size: usize) -> usize {
    // SAFETY: `open` passes its reader, and whisper.cpp room for `size` bytes.
    let (reader, output) = unsafe {
        output.write_bytes(0, size);
        (&mut *data.cast::<Reader<'_>>(), std::slice::from_raw_parts_mut(output.cast::<u8>(), size))
    };
    if size > LONGEST_FIELD {
        reader.failure.get_or_insert_with(|| Error::invalid_file(reader.path, "its vocabulary is damaged"));
        reader.is_at_end = true;
    }
    if !reader.is_at_end
        && let Err(error) = reader.file.read_exact(output)
    {
        output.fill(0);
        reader.is_at_end = true;
        reader.failure = (error.kind() != io::ErrorKind::UnexpectedEof).then(|| Error::io(reader.path)(error));
    }
    size
}

unsafe extern "C" fn eof(data: *mut c_void) -> bool {
    // SAFETY: `open` passes its reader.
    unsafe { (*data.cast::<Reader<'_>>()).is_at_end }
}

unsafe extern "C" fn close(_: *mut c_void) {}

unsafe extern "C" fn defer_tensor(tensor: *mut sys::ggml_tensor, data: *mut c_void) -> bool {
    // SAFETY: `open` passes its reader.
    let reader = unsafe { &mut *data.cast::<Reader<'_>>() };
    let mut skip = || {
        let offset = reader.file.stream_position().map_err(Error::io(reader.path))?;
        // SAFETY: the tensor is the model's, which `open` returns with the upload.
        let size = unsafe { reader.upload.add(tensor, 0, offset) }?;
        reader.file.seek_relative(size as i64).map_err(Error::io(reader.path))
    };
    reader.failure = native::callback(Some(Error::Cancelled), || skip().err());
    reader.failure.is_none()
}
