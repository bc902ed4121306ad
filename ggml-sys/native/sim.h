#pragma once

// A simulated GPU: CPU kernels over a fixed amount of paged memory that faults while it is evicted.
// It runs ggml's real paging code and proves nothing about CUDA. It is not registered with ggml, so hand the
// device to whoever should use it, and enable paging on it first.

#include "ggml-backend.h"

#ifdef __cplusplus
extern "C" {
#endif

// What the device takes for itself while it is awake, as a CUDA context does.
#define GGML_SIM_CONTEXT_SIZE (16 * 1024 * 1024)

struct ggml_sim_faults {
    size_t   foreign_bytes;     // memory held by another process
    uint64_t first_failure;     // allocations count from 1, and waking is one; 0 fails none
    uint64_t n_failures;        // how many fail in a row from there
    bool     skip_restores;     // restored pages come back without their contents
};

struct ggml_sim_stats {
    bool     awake;
    size_t   used;              // by this process, the context included
    size_t   peak;
    uint64_t allocations;       // tried, failed ones too
    uint64_t wakes;
    uint64_t bytes_in;
    uint64_t bytes_out;
};

ggml_backend_dev_t ggml_sim_device_new(size_t capacity);

// Its buffers and backends must have been freed.
void ggml_sim_device_free(ggml_backend_dev_t device);

void                  ggml_sim_device_set_faults(ggml_backend_dev_t device, struct ggml_sim_faults faults);
struct ggml_sim_stats ggml_sim_device_stats(ggml_backend_dev_t device);

#ifdef __cplusplus
}
#endif
