#pragma once

#include "ggml-alloc.h"
#include "ggml-backend.h"

#ifdef __cplusplus
extern "C" {
#endif

// See exception.h.
struct ggml_context * try_ggml_init(struct ggml_init_params params);
bool try_ggml_gallocr_alloc_graph(ggml_gallocr_t allocator, struct ggml_cgraph * graph);
enum ggml_status try_ggml_backend_graph_compute(ggml_backend_t backend, struct ggml_cgraph * graph);
enum ggml_status try_ggml_backend_buffer_snapshot(ggml_backend_buffer_t buffer, size_t offset, size_t size);
enum ggml_status try_ggml_backend_buffer_evict(ggml_backend_buffer_t buffer, size_t offset, size_t size);
enum ggml_status try_ggml_backend_buffer_restore(ggml_backend_buffer_t buffer, size_t offset, size_t size);
enum ggml_status try_ggml_backend_buffer_drop(ggml_backend_buffer_t buffer, size_t offset, size_t size);
enum ggml_status try_ggml_backend_buffer_spill(ggml_backend_buffer_t buffer, size_t offset, size_t size);

// Promises that an allocated graph will not change, so that backends need not compare it at each run.
void ggml_sys_freeze_graph(struct ggml_cgraph * graph);

#ifdef __cplusplus
}
#endif
