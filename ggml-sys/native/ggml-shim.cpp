#include "ggml-shim.h"

#include "exception.h"
#include "ggml-impl.h"
#include "ggml-paging.h"

struct ggml_context * try_ggml_init(struct ggml_init_params params) {
    return guarded([&] { return ggml_init(params); });
}

bool try_ggml_gallocr_alloc_graph(ggml_gallocr_t allocator, struct ggml_cgraph * graph) {
    return guarded([&] { return ggml_gallocr_alloc_graph(allocator, graph); });
}

enum ggml_status try_ggml_backend_graph_compute(ggml_backend_t backend, struct ggml_cgraph * graph) {
    return guarded([&] { return ggml_backend_graph_compute(backend, graph); });
}

enum ggml_status try_ggml_backend_buffer_snapshot(ggml_backend_buffer_t buffer, size_t offset, size_t size) {
    return guarded([&] { return ggml_backend_buffer_snapshot(buffer, offset, size); });
}

enum ggml_status try_ggml_backend_buffer_evict(ggml_backend_buffer_t buffer, size_t offset, size_t size) {
    return guarded([&] { return ggml_backend_buffer_evict(buffer, offset, size); });
}

enum ggml_status try_ggml_backend_buffer_restore(ggml_backend_buffer_t buffer, size_t offset, size_t size) {
    return guarded([&] { return ggml_backend_buffer_restore(buffer, offset, size); });
}

enum ggml_status try_ggml_backend_buffer_drop(ggml_backend_buffer_t buffer, size_t offset, size_t size) {
    return guarded([&] { return ggml_backend_buffer_drop(buffer, offset, size); });
}

enum ggml_status try_ggml_backend_buffer_spill(ggml_backend_buffer_t buffer, size_t offset, size_t size) {
    return guarded([&] { return ggml_backend_buffer_spill(buffer, offset, size); });
}

void ggml_sys_freeze_graph(struct ggml_cgraph * graph) {
    graph->uid = ggml_graph_next_uid();
}
