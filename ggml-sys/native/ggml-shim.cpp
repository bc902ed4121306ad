#include "ggml-shim.h"

#include "exception.h"
#include "ggml-impl.h"

enum ggml_status try_ggml_backend_graph_compute(ggml_backend_t backend, struct ggml_cgraph * graph) {
    return guarded([&] { return ggml_backend_graph_compute(backend, graph); });
}

void ggml_sys_freeze_graph(struct ggml_cgraph * graph) {
    graph->uid = ggml_graph_next_uid();
}
