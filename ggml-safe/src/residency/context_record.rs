//! The size of a device's context, remembered from one process to the next.

use std::fs;
use std::path::PathBuf;

#[derive(Debug)]
pub struct ContextRecord {
    file: Option<PathBuf>,
    remembered: Option<u64>,
}

impl ContextRecord {
    pub fn read(file: Option<PathBuf>) -> Self {
        let remembered = file.as_ref().and_then(|file| fs::read_to_string(file).ok()?.strip_suffix('\n')?.parse().ok());
        Self { file, remembered }
    }

    pub fn remembered(&self) -> Option<u64> {
        self.remembered
    }

    pub fn write(&self, bytes: u64) {
        if let Some(file) = self.file.as_ref().filter(|_| self.remembered != Some(bytes)) {
            // Without it, estimates use the upper bound.
            let _ = fs::create_dir_all(file.with_file_name("")).and_then(|()| fs::write(file, format!("{bytes}\n")));
        }
    }
}
