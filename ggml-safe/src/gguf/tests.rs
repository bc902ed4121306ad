use std::fs;
use std::path::Path;

use super::*;
use crate::{DType, Error, Result};

fn counting_bytes(tensor: &TensorInfo) -> Result<Vec<u8>> {
    Ok((0..tensor.size).map(|i| i as u8).collect())
}

fn two_tensors() -> GgufWriter {
    let mut writer = GgufWriter::new();
    writer.set("names", vec!["a".to_owned(), "b".to_owned()]).unwrap();
    writer.set("count", 7_u32).unwrap();
    writer.add_tensor("odd", DType::F16, &[3]).unwrap();
    writer.add_tensor("blocks", DType::Q8_0, &[64, 2, 4]).unwrap();
    writer
}

fn write_part(path: &Path, index: u16, count: u16) {
    let mut writer = two_tensors();
    writer.set("split.no", index).unwrap();
    writer.set("split.count", count).unwrap();
    writer.write(path, counting_bytes).unwrap();
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T>, cause: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(cause), "{message}");
}

#[test]
fn metadata_reads_back_as_it_was_set() {
    let values: Vec<Value> = vec![
        1_u8.into(),
        (-2_i8).into(),
        3_u16.into(),
        (-4_i16).into(),
        5_u32.into(),
        (-6_i32).into(),
        u64::MAX.into(),
        i64::MIN.into(),
        0.5_f32.into(),
        0.1_f64.into(),
        true.into(),
        "déjà 🦀".into(),
        vec![1.5_f64, -2.5].into(),
        vec![true, false].into(),
        Vec::<i32>::new().into(),
        vec![String::new(), "x".to_owned()].into(),
    ];
    let path = tempfile::NamedTempFile::new().unwrap();
    let mut writer = GgufWriter::new();
    for (key, value) in values.iter().enumerate() {
        writer.set(&key.to_string(), value.clone()).unwrap();
    }
    writer.write(&path, counting_bytes).unwrap();

    let file = Gguf::open(&path).unwrap();
    let read: Vec<_> = file.keys().map(|key| file.value(&key).unwrap()).collect();
    assert_eq!(read, values);
    assert_eq!(file.get::<u32>("4").unwrap(), Some(5));
    assert_eq!(file.get::<u32>("absent\0").unwrap(), None);
    assert_fails(file.get::<u32>("11"), "11 is not of type u32");
    assert_fails(file.get::<f64>("12"), "12 is not of type f64");
}

#[test]
fn tensors_read_back_from_their_offsets() {
    let path = tempfile::NamedTempFile::new().unwrap();
    two_tensors().write(&path, counting_bytes).unwrap();
    let (file, bytes) = (Gguf::open(&path).unwrap(), fs::read(&path).unwrap());

    let blocks = file.tensor("blocks").unwrap();
    assert_eq!((blocks.dtype, blocks.shape, blocks.size), (DType::Q8_0, [64, 2, 4, 1], 544));
    assert_eq!(file.tensors().len(), 2);
    for tensor in file.tensors() {
        let expected = counting_bytes(tensor).unwrap();
        assert_eq!(file.read_tensor(&tensor.name).unwrap(), expected);
        assert_eq!(bytes[tensor.offset as usize..][..tensor.size], expected);
    }
    assert_fails(file.read_tensor("absent"), "no tensor absent");
}

#[test]
fn a_file_cut_anywhere_is_refused_and_damage_never_aborts() {
    let path = tempfile::NamedTempFile::new().unwrap();
    two_tensors().write(&path, counting_bytes).unwrap();
    let whole = fs::read(&path).unwrap();
    for position in 0..whole.len() {
        fs::write(&path, &whole[..position]).unwrap();
        let cause = if position < MAGIC.len() { "not a GGUF" } else { "cut short" };
        assert_fails(Gguf::open(&path), cause);

        let mut damaged = whole.clone();
        damaged[position] ^= 0x04;
        fs::write(&path, damaged).unwrap();
        if let Ok(file) = Gguf::open(&path) {
            assert!(file.keys().filter_map(|key| file.value(&key)).count() <= 2);
            assert!(file.tensors().iter().all(|tensor| file.read_tensor(&tensor.name).is_ok()));
        }
    }
}

#[test]
fn the_writer_refuses_what_ggml_would_abort_on() {
    let mut writer = two_tensors();
    assert_fails(writer.set("", 1_u8), "GGUF key");
    assert_fails(writer.set("general.alignment", 3_u32), "GGUF key");
    assert_fails(writer.set("text", "a\0b"), "NUL");
    assert_fails(writer.add_tensor("odd", DType::F32, &[1]), "taken");
    assert_fails(writer.add_tensor(&"n".repeat(64), DType::F32, &[1]), "too long");
    assert_fails(writer.add_tensor("new", DType::Q4_0, &[33]), "blocks of 32");
    assert_fails(writer.add_tensor("new", DType::F32, &[1 << 32, 1 << 31]), "too large");
    for shape in [&[][..], &[2, 0], &[1; 5]] {
        assert_fails(writer.add_tensor("new", DType::F32, shape), "one to four extents");
    }
    let path = tempfile::NamedTempFile::new().unwrap();
    assert_fails(writer.write(&path, |_| Ok::<_, Error>(vec![0])), "takes 6 bytes, not 1");
}

#[test]
fn a_split_model_opens_from_its_first_part_and_errors_name_the_file_wanted() {
    let folder = tempfile::tempdir().unwrap();
    let [first, second, renamed] =
        ["a-b-00001-of-00002.gguf", "a-b-00002-of-00002.gguf", "c.gguf"].map(|name| folder.path().join(name));
    write_part(&first, 0, 2);
    assert_fails(parts(&first), &format!("is missing: {}", second.display()));

    write_part(&second, 1, 2);
    assert_eq!(parts(&first).unwrap().len(), 2);
    assert_fails(parts(&second), "the first part, a-b-00001-of-00002.gguf");

    write_part(&renamed, 0, 2);
    assert_fails(parts(&renamed), "must end in -00001-of-00002.gguf");
    write_part(&renamed, 0, 0);
    assert_eq!(parts(&renamed).unwrap().len(), 1);
}
