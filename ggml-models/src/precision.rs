//! The precisions that a checkpoint can be converted to.

use std::fmt;

use ggml_safe::DType;

/// How a converted model stores its weight matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    F16,
    Q8_0,
    Q5_0,
    Q4_0,
}

impl Precision {
    pub const ALL: [Self; 4] = [Self::F16, Self::Q8_0, Self::Q5_0, Self::Q4_0];

    pub fn from_name(name: &str) -> Option<Self> {
        let is_named = |precision: &Self| precision.dtype().name().eq_ignore_ascii_case(name);
        Self::ALL.into_iter().find(is_named)
    }

    pub(super) fn dtype(self) -> DType {
        match self {
            Self::F16 => DType::F16,
            Self::Q8_0 => DType::Q8_0,
            Self::Q5_0 => DType::Q5_0,
            Self::Q4_0 => DType::Q4_0,
        }
    }

    /// The number in a file's header; `ggml_ftype` and `llama_ftype` agree on these.
    pub(super) fn file_type(self) -> u32 {
        match self {
            Self::F16 => 1,
            Self::Q8_0 => 7,
            Self::Q5_0 => 8,
            Self::Q4_0 => 2,
        }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.dtype().fmt(f)
    }
}
