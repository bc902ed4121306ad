//! Metadata values, and their passage to and from a native header.

use std::ffi::{CStr, c_char};

use ggml_sys as sys;

use super::header::{Header, c_string};
use crate::{Result, native};

macro_rules! conversions {
    ($($variant:ident($type:ty)),*) => {$(
        impl From<$type> for Value {
            fn from(value: $type) -> Self {
                Self::$variant(value)
            }
        }

        impl TryFrom<Value> for $type {
            /// The value itself, which has another type.
            type Error = Value;

            fn try_from(value: Value) -> Result<Self, Value> {
                match value {
                    Value::$variant(inner) => Ok(inner),
                    other => Err(other),
                }
            }
        }
    )*};
}

macro_rules! values {
    ($($one:ident, $many:ident: $type:ty, $tag:ident, $get:ident, $set:ident;)*) => {
        /// A metadata value. Each variant converts to and from the type that it holds.
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub enum Value {
            $(
                #[doc = concat!("One `", stringify!($type), "`.")]
                $one($type),
                #[doc = concat!("An array of `", stringify!($type), "`.")]
                $many(Vec<$type>),
            )*
            /// Text. In a file, it ends at its first NUL, and invalid UTF-8 is replaced.
            String(String),
            /// An array of texts.
            StringArray(Vec<String>),
        }

        conversions!($($one($type), $many(Vec<$type>),)* String(String), StringArray(Vec<String>));

        impl Header {
            pub(super) fn value(&self, key: &CStr) -> Option<Value> {
                let context = self.as_ptr();
                // SAFETY: the context is live and the key is a C string.
                let id = unsafe { sys::gguf_find_key(context, key.as_ptr()) };
                if id < 0 {
                    return None;
                }
                // SAFETY: `id` names a key, and each getter is called only for the type that ggml
                // reports for it, with indices below the reported length.
                unsafe {
                    Some(match sys::gguf_get_kv_type(context, id) {
                        $(sys::$tag => Value::$one(sys::$get(context, id)),)*
                        sys::GGUF_TYPE_STRING => {
                            Value::String(native::string(sys::gguf_get_val_str(context, id)))
                        }
                        sys::GGUF_TYPE_ARRAY => {
                            let indices = 0..sys::gguf_get_arr_n(context, id);
                            match sys::gguf_get_arr_type(context, id) {
                                $(sys::$tag => {
                                    let data = sys::gguf_get_arr_data(context, id).cast::<$type>();
                                    let items = indices.map(|i| data.add(i).read_unaligned());
                                    Value::$many(items.collect())
                                })*
                                sys::GGUF_TYPE_STRING => {
                                    let items = indices.map(|i| sys::gguf_get_arr_str(context, id, i));
                                    Value::StringArray(items.map(|text| native::string(text)).collect())
                                }
                                _ => return None,
                            }
                        }
                        _ => return None,
                    })
                }
            }

            /// ggml aborts unless `key` is neither empty nor the alignment key.
            pub(super) fn set(&mut self, key: &CStr, value: &Value) -> Result<()> {
                let (context, key) = (self.as_mut_ptr(), key.as_ptr());
                // SAFETY: the context is live, every pointer is valid for the stated number of
                // items of the stated type, and ggml copies them before it returns.
                unsafe {
                    match value {
                        $(
                            Value::$one(value) => sys::$set(context, key, *value),
                            Value::$many(items) => {
                                let data = items.as_ptr().cast();
                                sys::gguf_set_arr_data(context, key, sys::$tag, data, items.len());
                            }
                        )*
                        Value::String(text) => {
                            sys::gguf_set_val_str(context, key, c_string(text)?.as_ptr());
                        }
                        Value::StringArray(texts) => {
                            let texts = texts.iter().map(|text| c_string(text));
                            let texts = texts.collect::<Result<Vec<_>>>()?;
                            let mut items: Vec<*const c_char> =
                                texts.iter().map(|text| text.as_ptr()).collect();
                            sys::gguf_set_arr_str(context, key, items.as_mut_ptr(), items.len());
                        }
                    }
                }
                Ok(())
            }
        }
    };
}

values! {
    U8, U8Array: u8, GGUF_TYPE_UINT8, gguf_get_val_u8, gguf_set_val_u8;
    I8, I8Array: i8, GGUF_TYPE_INT8, gguf_get_val_i8, gguf_set_val_i8;
    U16, U16Array: u16, GGUF_TYPE_UINT16, gguf_get_val_u16, gguf_set_val_u16;
    I16, I16Array: i16, GGUF_TYPE_INT16, gguf_get_val_i16, gguf_set_val_i16;
    U32, U32Array: u32, GGUF_TYPE_UINT32, gguf_get_val_u32, gguf_set_val_u32;
    I32, I32Array: i32, GGUF_TYPE_INT32, gguf_get_val_i32, gguf_set_val_i32;
    U64, U64Array: u64, GGUF_TYPE_UINT64, gguf_get_val_u64, gguf_set_val_u64;
    I64, I64Array: i64, GGUF_TYPE_INT64, gguf_get_val_i64, gguf_set_val_i64;
    F32, F32Array: f32, GGUF_TYPE_FLOAT32, gguf_get_val_f32, gguf_set_val_f32;
    F64, F64Array: f64, GGUF_TYPE_FLOAT64, gguf_get_val_f64, gguf_set_val_f64;
    Bool, BoolArray: bool, GGUF_TYPE_BOOL, gguf_get_val_bool, gguf_set_val_bool;
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::String(text.to_owned())
    }
}
