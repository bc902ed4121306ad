//! ggml's element types, and conversion between them and `f32`.

use std::ffi::CStr;
use std::{fmt, ptr};

use ggml_sys as sys;

use crate::{Error, Result};

/// Values converted per native call: a multiple of every block size, and far below the point
/// where ggml's `int` indices overflow.
const CHUNK_VALUES: usize = 1 << 14;

/// The largest finite half-precision number. Block formats keep their scales in that precision.
const F16_MAX: f32 = 65_504.0;
const F8_E4M3_MAX: f32 = 448.0;

macro_rules! dtypes {
    ($($variant:ident = $raw:ident, $doc:literal;)*) => {
        /// The type of a tensor's elements. Quantised types store a block of values at a time.
        #[allow(non_camel_case_types, reason = "these are the names that ggml's users know")]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        #[repr(u32)]
        pub enum DType {
            $(#[doc = $doc] $variant = sys::$raw,)*
        }

        impl DType {
            /// Every type.
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }
    };
}

dtypes! {
    F32 = GGML_TYPE_F32, "Single-precision floating point.";
    F16 = GGML_TYPE_F16, "Half-precision floating point.";
    BF16 = GGML_TYPE_BF16, "The upper half of a single-precision number.";
    F64 = GGML_TYPE_F64, "Double-precision floating point.";
    I8 = GGML_TYPE_I8, "8-bit integers.";
    I16 = GGML_TYPE_I16, "16-bit integers.";
    I32 = GGML_TYPE_I32, "32-bit integers.";
    I64 = GGML_TYPE_I64, "64-bit integers.";
    Q1_0 = GGML_TYPE_Q1_0, "1 bit a value, with a scale per block.";
    Q2_0 = GGML_TYPE_Q2_0, "2 bits a value, with a scale per block.";
    Q4_0 = GGML_TYPE_Q4_0, "4 bits a value, with a scale per block.";
    Q4_1 = GGML_TYPE_Q4_1, "4 bits a value, with a scale and a minimum per block.";
    Q5_0 = GGML_TYPE_Q5_0, "5 bits a value, with a scale per block.";
    Q5_1 = GGML_TYPE_Q5_1, "5 bits a value, with a scale and a minimum per block.";
    Q8_0 = GGML_TYPE_Q8_0, "8 bits a value, with a scale per block.";
    Q8_1 = GGML_TYPE_Q8_1, "8 bits a value, for ggml's intermediate results.";
    Q2_K = GGML_TYPE_Q2_K, "2 bits a value, with quantised scales.";
    Q3_K = GGML_TYPE_Q3_K, "3 bits a value, with quantised scales.";
    Q4_K = GGML_TYPE_Q4_K, "4 bits a value, with quantised scales.";
    Q5_K = GGML_TYPE_Q5_K, "5 bits a value, with quantised scales.";
    Q6_K = GGML_TYPE_Q6_K, "6 bits a value, with quantised scales.";
    Q8_K = GGML_TYPE_Q8_K, "8 bits a value in long blocks, for ggml's intermediate results.";
    IQ1_S = GGML_TYPE_IQ1_S, "A codebook type of about 1.6 bits a value.";
    IQ1_M = GGML_TYPE_IQ1_M, "A codebook type of about 1.8 bits a value.";
    IQ2_XXS = GGML_TYPE_IQ2_XXS, "A codebook type of about 2.1 bits a value.";
    IQ2_XS = GGML_TYPE_IQ2_XS, "A codebook type of about 2.3 bits a value.";
    IQ2_S = GGML_TYPE_IQ2_S, "A codebook type of about 2.6 bits a value.";
    IQ3_XXS = GGML_TYPE_IQ3_XXS, "A codebook type of about 3.1 bits a value.";
    IQ3_S = GGML_TYPE_IQ3_S, "A codebook type of about 3.4 bits a value.";
    IQ4_NL = GGML_TYPE_IQ4_NL, "4 bits a value on a non-linear scale.";
    IQ4_XS = GGML_TYPE_IQ4_XS, "4 bits a value on a non-linear scale, in long blocks.";
    TQ1_0 = GGML_TYPE_TQ1_0, "Ternary values, five to a byte.";
    TQ2_0 = GGML_TYPE_TQ2_0, "Ternary values, four to a byte.";
    MXFP4 = GGML_TYPE_MXFP4, "4-bit floating point with a power-of-two scale per block.";
    NVFP4 = GGML_TYPE_NVFP4, "4-bit floating point with 8-bit floating-point scales.";
    F8_E4M3 = GGML_TYPE_F8_E4M3, "8-bit floating point, with four bits of exponent and no scale.";
}

impl DType {
    /// The version of the quantised layouts, which model files record.
    pub const QUANTIZATION_VERSION: u32 = sys::GGML_QNT_VERSION;

    /// The number that stands for this type in model files and in `ggml-sys`.
    pub fn id(self) -> u32 {
        self as u32
    }

    /// The type with this [`id`](Self::id), if there is one.
    pub fn from_id(id: u32) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.id() == id)
    }

    fn traits(self) -> &'static sys::ggml_type_traits {
        // SAFETY: every variant is a valid index into ggml's constant table of types.
        unsafe { &*sys::ggml_get_type_traits(self.id()) }
    }

    /// ggml's name for the type, such as `q4_K`.
    pub fn name(self) -> &'static str {
        // SAFETY: every entry of the table names itself with a string literal.
        let name = unsafe { CStr::from_ptr(self.traits().type_name) };
        name.to_str().expect("ggml's type names are ASCII")
    }

    /// Whether values are stored in blocks that share a scale.
    pub fn is_quantized(self) -> bool {
        self.traits().is_quantized
    }

    /// The number of values in one block; 1 for a type that is not quantised.
    pub fn block_size(self) -> usize {
        self.traits().blck_size as usize
    }

    /// The bytes in one block.
    pub fn block_bytes(self) -> usize {
        self.traits().type_size
    }

    /// The bytes in a row of `len` values.
    ///
    /// # Errors
    ///
    /// If `len` is not a whole number of blocks, or the size overflows.
    pub fn row_size(self, len: usize) -> Result<usize> {
        let block_size = self.block_size();
        if !len.is_multiple_of(block_size) {
            return Err(Error::InvalidArgument(format!(
                "{self} stores blocks of {block_size} values, which do not make a row of {len}"
            )));
        }
        (len / block_size)
            .checked_mul(self.block_bytes())
            .ok_or_else(|| Error::InvalidArgument(format!("a row of {len} {self} values is too large")))
    }

    /// Whether [`dequantize`](Self::dequantize) works: for the floating-point types up to `F32`, and every
    /// quantised type that model files hold.
    pub fn can_dequantize(self) -> bool {
        self == Self::F32 || self.traits().to_float.is_some()
    }

    /// Whether [`quantize`](Self::quantize) works. The codebook types are left out, because they
    /// are meant to be fitted with calibration data, and their search can abort without it.
    pub fn can_quantize(self) -> bool {
        use DType::{IQ1_M, IQ1_S, IQ2_S, IQ2_XS, IQ2_XXS, IQ3_S, IQ3_XXS};
        let is_codebook = matches!(self, IQ1_S | IQ1_M | IQ2_XXS | IQ2_XS | IQ2_S | IQ3_XXS | IQ3_S);
        self.can_dequantize() && !is_codebook
    }

    /// Encodes `values` as this type, with ggml's own quantiser.
    ///
    /// ```
    /// use ggml_safe::DType;
    ///
    /// let bytes = DType::Q8_0.quantize(&[0.5; 64])?;
    /// assert_eq!(bytes.len(), DType::Q8_0.row_size(64)?);
    /// assert!((DType::Q8_0.dequantize(&bytes)?[0] - 0.5).abs() < 0.001);
    /// # Ok::<(), ggml_safe::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Unless the type [`can_quantize`](Self::can_quantize) and `values` is a whole number of
    /// blocks. For all types but `F32` and `BF16`, also if a value is outside half precision's
    /// finite range, or for `F8_E4M3`, outside its own.
    pub fn quantize(self, values: &[f32]) -> Result<Vec<u8>> {
        if !self.can_quantize() {
            return Err(Error::InvalidArgument(format!("cannot quantise to {self}")));
        }
        let mut bytes = Vec::with_capacity(self.row_size(values.len())?);
        let largest = if self == Self::F8_E4M3 { F8_E4M3_MAX } else { F16_MAX };
        if !matches!(self, Self::F32 | Self::BF16)
            && let Some(value) = values.iter().find(|value| value.is_nan() || value.abs() > largest)
        {
            return Err(Error::InvalidArgument(format!("{self} cannot hold the value {value}")));
        }
        let mut scratch = aligned_scratch(values.len());
        for chunk in values.chunks(CHUNK_VALUES) {
            // SAFETY: the type has a quantiser that needs no importance matrix, the chunk is one
            // row of whole blocks, and no such type takes more room than the scratch's `f32`s.
            let written = unsafe {
                let (source, target) = (chunk.as_ptr(), scratch.as_mut_ptr().cast());
                let len = chunk.len() as i64;
                sys::ggml_quantize_chunk(self.id(), source, target, 0, 1, len, ptr::null())
            };
            bytes.extend_from_slice(&bytemuck::cast_slice(&scratch)[..written]);
        }
        Ok(bytes)
    }

    /// Decodes `bytes` of this type.
    ///
    /// # Errors
    ///
    /// Unless the type [`can_dequantize`](Self::can_dequantize) and `bytes` is a whole number of
    /// blocks.
    pub fn dequantize(self, bytes: &[u8]) -> Result<Vec<f32>> {
        if !self.can_dequantize() {
            return Err(Error::InvalidArgument(format!("cannot dequantise {self}")));
        }
        if !bytes.len().is_multiple_of(self.block_bytes()) {
            let len = bytes.len();
            return Err(Error::InvalidArgument(format!("{len} bytes are not whole blocks of {self}")));
        }
        let mut values = vec![0.0; bytes.len() / self.block_bytes() * self.block_size()];
        let Some(to_float) = self.traits().to_float else {
            bytemuck::cast_slice_mut(&mut values).copy_from_slice(bytes);
            return Ok(values);
        };
        let mut scratch = aligned_scratch(values.len());
        let chunks = bytes.chunks(self.row_size(CHUNK_VALUES)?);
        for (chunk, decoded) in chunks.zip(values.chunks_mut(CHUNK_VALUES)) {
            bytemuck::cast_slice_mut(&mut scratch)[..chunk.len()].copy_from_slice(chunk);
            // SAFETY: the scratch holds the aligned blocks of exactly `decoded.len()` values.
            unsafe { to_float(scratch.as_ptr().cast(), decoded.as_mut_ptr(), decoded.len() as i64) };
        }
        Ok(values)
    }
}

/// Room for one chunk of `len` encoded values. ggml reads blocks as structs, which need an
/// alignment that a byte slice does not promise.
fn aligned_scratch(len: usize) -> Vec<f32> {
    vec![0.0; len.min(CHUNK_VALUES)]
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_that_ggml_has_is_listed() {
        for id in 0..sys::GGML_TYPE_COUNT {
            // SAFETY: the id is below the count. A removed type keeps its entry, with no size.
            let exists = unsafe { sys::ggml_blck_size(id) } != 0;
            assert_eq!(DType::from_id(id).is_some(), exists, "type {id}");
        }
    }

    #[test]
    fn values_survive_a_round_trip_across_chunks() {
        let values: Vec<f32> = (0..CHUNK_VALUES + 512).map(|i| (i as f32 * 0.7).sin()).collect();
        for &dtype in DType::ALL.iter().filter(|dtype| dtype.can_quantize()) {
            let bytes = dtype.quantize(&values).unwrap();
            assert_eq!(bytes.len(), dtype.row_size(values.len()).unwrap());
            let misaligned = [&[0], &bytes[..]].concat();
            let decoded = dtype.dequantize(&misaligned[1..]).unwrap();
            assert_eq!(decoded.len(), values.len());

            let bits = 8 * dtype.block_bytes() / dtype.block_size();
            // An 8-bit float spends half of its bits on the exponent.
            let bits = if dtype == DType::F8_E4M3 { 6 } else { bits };
            let tolerance = 2.0 * 0.5_f32.powi(bits.min(8) as i32);
            let error: f32 = values.iter().zip(&decoded).map(|(a, b)| (a - b).abs()).sum();
            assert!(error / (values.len() as f32) < tolerance.min(0.4), "{dtype}: {error}");
        }
    }

    #[test]
    fn extreme_values_give_a_result_or_an_error() {
        for &dtype in DType::ALL {
            for value in [0.0, f32::MIN_POSITIVE, 1e-44, -448.0, -F16_MAX] {
                let fits = dtype != DType::F8_E4M3 || value >= -448.0;
                assert_eq!(dtype.quantize(&[value; 256]).is_ok(), dtype.can_quantize() && fits);
            }
            for value in [f32::NAN, f32::INFINITY, 1e5] {
                let fits = matches!(dtype, DType::F32 | DType::BF16);
                assert_eq!(dtype.quantize(&[value; 256]).is_ok(), fits, "{dtype} {value}");
            }
            let noise = vec![0xFF; dtype.block_bytes()];
            assert_eq!(dtype.dequantize(&noise).is_ok(), dtype.can_dequantize());
        }
    }

    #[test]
    fn partial_blocks_are_refused() {
        assert!(DType::Q4_0.quantize(&[0.0; 33]).is_err());
        assert!(DType::Q4_0.dequantize(&[0; 19]).is_err());
        assert!(DType::F32.row_size(usize::MAX).is_err());
        assert!(DType::Q4_0.quantize(&[]).unwrap().is_empty());
    }
}
