//! The integration tests, as one executable so that a GPU runner needs only one.
//!
//! `GGML_TURNS_TEST_DEVICE` names the device: `sim` by default, or `cuda0`.

mod pull;
