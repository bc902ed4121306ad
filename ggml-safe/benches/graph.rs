//! What a small graph costs through ggml-safe, against the same through ggml-sys.
//!
//! usage: cargo bench -p ggml-safe --bench graph -- [DEVICE]

use std::num::NonZero;
use std::ptr;
use std::time::Instant;

use ggml_safe::graph::Network;
use ggml_safe::{DType, Device, Gpu, Result, sys};

/// Layers of a matrix product and a rectifier.
const LAYERS: usize = 4;
const BATCH: usize = 8;

/// The fastest mean of several series, in microseconds.
fn time(mut run: impl FnMut()) -> f64 {
    let mut series = || {
        let started = Instant::now();
        (0..200).for_each(|_| run());
        started.elapsed().as_secs_f64() * 1e6 / 200.0
    };
    (0..30).map(|_| series()).fold(f64::MAX, f64::min)
}

fn through_safe(gpu: &Gpu, width: usize) -> Result<f64> {
    let network = Network::new(gpu, "bench");
    let rows = [width, BATCH];
    let buffer =
        network.buffer(&[("w", DType::F32, &[width, width]), ("x", DType::F32, &rows), ("y", DType::F32, &rows)])?;
    let [w, x, y] = [buffer.tensor::<f32>("w")?, buffer.tensor("x")?, buffer.tensor("y")?];
    let mut graph = network
        .graph(|graph| (0..LAYERS).try_fold(graph.read(&x)?, |x, _| graph.read(&w)?.matmul(x)?.relu())?.store(&y))?;
    graph.set_threads(NonZero::new(1));
    Ok(time(|| graph.run().expect("the graph is valid")))
}

/// With no `Gpu`, and so no paging.
fn through_sys(device: Device, width: usize) -> f64 {
    // SAFETY: the shapes agree, the context has room, and everything is freed after its last use.
    unsafe {
        let kind =
            if device == Device::Cpu { sys::GGML_BACKEND_DEVICE_TYPE_CPU } else { sys::GGML_BACKEND_DEVICE_TYPE_GPU };
        let backend = sys::ggml_backend_init_by_type(kind, ptr::null());
        if device == Device::Cpu {
            sys::ggml_backend_cpu_set_n_threads(backend, 1);
        }
        let context =
            sys::ggml_init(sys::ggml_init_params { mem_size: 1 << 20, mem_buffer: ptr::null_mut(), no_alloc: true });
        let [w, x, y] = [width, BATCH, BATCH]
            .map(|rows| sys::ggml_new_tensor_2d(context, sys::GGML_TYPE_F32, width as i64, rows as i64));
        let result = (0..LAYERS).fold(x, |x, _| sys::ggml_relu(context, sys::ggml_mul_mat(context, w, x)));
        let graph = sys::ggml_new_graph(context);
        sys::ggml_build_forward_expand(graph, sys::ggml_cpy(context, result, y));
        let buffer = sys::ggml_backend_alloc_ctx_tensors(context, backend);
        sys::ggml_backend_buffer_clear(buffer, 0);

        let micros = time(|| assert_eq!(sys::ggml_backend_graph_compute(backend, graph), sys::GGML_STATUS_SUCCESS));
        sys::ggml_backend_buffer_free(buffer);
        sys::ggml_free(context);
        sys::ggml_backend_free(backend);
        micros
    }
}

fn main() -> Result<()> {
    let device = std::env::args().skip(1).find(|argument| argument != "--bench").as_deref().unwrap_or("cpu").parse()?;
    for width in [32, 256] {
        let safe = through_safe(&Gpu::builder().device(device).build()?, width)?;
        let raw = through_sys(device, width);
        println!(
            "{device}, width {width}: {safe:.2} µs through ggml-safe, {raw:.2} µs through ggml-sys, {:+.1}%",
            (safe / raw - 1.0) * 100.0
        );
    }
    Ok(())
}
