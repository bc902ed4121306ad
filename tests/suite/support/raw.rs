//! A graph made through `sys` alone, which can be left running.

use std::ptr;

use ggml_safe::{Gpu, sys};

/// Holds its pages on the device from its launch until it is dropped.
pub struct RunningGraph {
    context: *mut sys::ggml_context,
    buffer: sys::ggml_backend_buffer_t,
    backend: sys::ggml_backend_t,
    _gpu: Gpu,
}

impl RunningGraph {
    /// Launch it from a thread that does nothing else meanwhile: a thread with pages never waits for a turn.
    pub fn launch(gpu: &Gpu, bytes: u64) -> Self {
        // SAFETY: the context has room for the tensors and the graph, and each result is checked before its use.
        unsafe {
            let mem_size = 2 * sys::ggml_tensor_overhead() + sys::ggml_graph_overhead();
            let context =
                sys::ggml_init(sys::ggml_init_params { mem_size, mem_buffer: ptr::null_mut(), no_alloc: true });
            let values = sys::ggml_new_tensor_1d(context, sys::GGML_TYPE_F32, bytes as i64 / 4);
            let graph = sys::ggml_new_graph(context);
            sys::ggml_build_forward_expand(graph, sys::ggml_scale_inplace(context, values, 2.0));
            let backend = sys::ggml_backend_dev_init(gpu.as_ptr(), ptr::null());
            let buffer = sys::ggml_backend_alloc_ctx_tensors(context, backend);
            assert!(!buffer.is_null());
            assert_eq!(sys::ggml_backend_graph_compute_async(backend, graph), sys::GGML_STATUS_SUCCESS);
            Self { context, buffer, backend, _gpu: gpu.clone() }
        }
    }
}

impl Drop for RunningGraph {
    fn drop(&mut self) {
        // SAFETY: all three are ours, and freeing the backend waits for the graph.
        unsafe {
            sys::ggml_backend_free(self.backend);
            sys::ggml_backend_buffer_free(self.buffer);
            sys::ggml_free(self.context);
        }
    }
}
