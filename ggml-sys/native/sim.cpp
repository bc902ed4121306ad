#include "sim.h"

#include "ggml-cpu.h"
#include "ggml-impl.h"
#include "ggml-paging-impl.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <thread>
#include <utility>

namespace {

constexpr size_t GRANULARITY = 64 * 1024;

// Graphs always run in steps of this size, so that fusion, and with it the results, do not depend on residency.
constexpr int NODES_PER_STEP = 64;

// The batch size from which ggml's CUDA backend takes over work on host weights.
constexpr int64_t OFFLOAD_BATCH = 32;

struct sim_device {
    ggml_backend_device      device;
    ggml_backend_buffer_type buffer_type;
    ggml_backend_pager *     pager;
    size_t                   capacity;

    std::mutex      mutex;
    ggml_sim_faults faults = {};
    ggml_sim_stats  stats  = {};

    static sim_device & of(void * context) { return *static_cast<sim_device *>(context); }
    static sim_device & of(ggml_backend_dev_t device) { return of(device->context); }

    // The caller holds the mutex, for both.
    bool take(size_t size) {
        const uint64_t number = ++stats.allocations;
        const bool is_injected = faults.first_failure > 0 && number >= faults.first_failure && number - faults.first_failure < faults.n_failures;
        if (is_injected || faults.foreign_bytes + stats.used + size > capacity) {
            return false;
        }
        stats.used += size;
        stats.peak = std::max(stats.peak, stats.used);
        return true;
    }

    bool wake() {
        if (!stats.awake && take(GGML_SIM_CONTEXT_SIZE)) {
            stats.awake = true;
            stats.wakes++;
        }
        return stats.awake;
    }
};

using lock = std::lock_guard<std::mutex>;

// Tells the copy that restores a page from one that sets a tensor.
thread_local void * just_mapped = nullptr;

void * map_anonymous(void * address, size_t size, int protection) {
    void * result = mmap(address, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0), -1, 0);
    return result == MAP_FAILED ? nullptr : result;
}

const ggml_backend_pager_i pager_interface = {
    /* .reserve   = */ [](void *, size_t size) { return map_anonymous(nullptr, size, PROT_NONE); },
    /* .unreserve = */ [](void *, void * address, size_t size) { munmap(address, size); },
    /* .map       = */ [](void * context, void * address, size_t size) -> void * {
        sim_device & sim = sim_device::of(context);
        lock guard(sim.mutex);
        if (!sim.wake() || !sim.take(size)) {
            return nullptr;
        }
        void * memory = map_anonymous(address, size, PROT_READ | PROT_WRITE);
        sim.stats.used -= memory ? 0 : size;
        return just_mapped = memory;
    },
    /* .unmap     = */ [](void * context, void * address, size_t size, bool reserved) {
        GGML_ASSERT(reserved ? map_anonymous(address, size, PROT_NONE) != nullptr : munmap(address, size) == 0);
        sim_device & sim = sim_device::of(context);
        lock guard(sim.mutex);
        sim.stats.used -= size;
    },
    /* .copy      = */ [](void * context, void * dst, const void * src, size_t size, bool to_device) {
        sim_device & sim = sim_device::of(context);
        {
            lock guard(sim.mutex);
            if (std::exchange(just_mapped, nullptr) == dst && sim.faults.skip_restores) {
                return true;
            }
            (to_device ? sim.stats.bytes_in : sim.stats.bytes_out) += size;
        }
        memcpy(dst, src, size);
        return true;
    },
    /* .fill      = */ [](void *, void * dst, uint8_t value, size_t size) {
        just_mapped = nullptr;
        memset(dst, value, size);
        return true;
    },
    /* .wake      = */ [](void * context) {
        sim_device & sim = sim_device::of(context);
        lock guard(sim.mutex);
        return sim.wake() ? GGML_STATUS_SUCCESS : GGML_STATUS_ALLOC_FAILED;
    },
    /* .process_memory = */ [](void * context, size_t * used) {
        *used = ggml_sim_device_stats(&sim_device::of(context).device).used;
        return true;
    },
    /* .scratch_size = */ [](void *, const ggml_cgraph * graph) {
        return GGML_PAD(ggml_graph_plan(graph, std::thread::hardware_concurrency(), nullptr).work_size, GRANULARITY);
    },
};

struct sim_backend {
    ggml_backend          backend;
    int                   n_threads = 1;
    ggml_backend_buffer_t work      = nullptr; // grows in the middle of a graph, as CUDA's pool does

    static sim_backend & of(ggml_backend_t backend) { return *static_cast<sim_backend *>(backend->context); }

    ggml_status run_step(ggml_cgraph step) {
        ggml_cplan plan = ggml_graph_plan(&step, n_threads, nullptr);
        if (plan.work_size > (work ? work->size : 0)) {
            ggml_backend_scratch_free(&backend, work);
            work = ggml_backend_scratch_alloc(&backend, GGML_PAD(plan.work_size, GRANULARITY));
            if (work == nullptr) {
                return GGML_STATUS_ALLOC_FAILED;
            }
        }
        plan.work_data = work ? static_cast<uint8_t *>(ggml_backend_scratch_address(work)) : nullptr;
        return ggml_graph_compute(&step, &plan);
    }

    ggml_status run(ggml_cgraph * graph) {
        ggml_status status = GGML_STATUS_SUCCESS;
        for (int first = 0; first < graph->n_nodes && status == GGML_STATUS_SUCCESS; first += NODES_PER_STEP) {
            const int end = std::min(first + NODES_PER_STEP, graph->n_nodes);
            status = ggml_backend_wait_for_pages(&backend, end - 1);
            if (status == GGML_STATUS_SUCCESS) {
                status = run_step(ggml_graph_view(graph, first, end));
            }
        }
        return status;
    }
};

ggml_backend_t new_backend(ggml_backend_dev_t device, const char *) {
    static ggml_guid guid = { 0x73, 0x69, 0x6d, 0x2d, 0x9a, 0x41, 0x4e, 0x07, 0xb5, 0x3c, 0x61, 0xd8, 0x12, 0xee, 0x50, 0x84 };

    sim_backend * sim = new sim_backend{};
    sim->backend.guid                = &guid;
    sim->backend.device              = device;
    sim->backend.context             = sim;
    sim->backend.iface.get_name      = [](ggml_backend_t backend) { return ggml_backend_dev_name(backend->device); };
    sim->backend.iface.graph_compute = [](ggml_backend_t backend, ggml_cgraph * graph) { return sim_backend::of(backend).run(graph); };
    sim->backend.iface.free          = [](ggml_backend_t backend) {
        ggml_backend_scratch_free(backend, sim_backend::of(backend).work);
        delete &sim_backend::of(backend);
    };
    return &sim->backend;
}

// The engines look for the thread setter in the device's registry.
ggml_backend_reg registry = {
    /* .api_version = */ GGML_BACKEND_API_VERSION,
    /* .iface       = */ {
        /* .get_name         = */ [](ggml_backend_reg_t) { return "SIM"; },
        /* .get_device_count = */ [](ggml_backend_reg_t) -> size_t { return 0; },
        /* .get_device       = */ [](ggml_backend_reg_t, size_t) -> ggml_backend_dev_t { return nullptr; },
        /* .get_proc_address = */ [](ggml_backend_reg_t, const char * name) -> void * {
            const ggml_backend_set_n_threads_t set_n_threads = [](ggml_backend_t backend, int n) { sim_backend::of(backend).n_threads = n; };
            return strcmp(name, "ggml_backend_set_n_threads") == 0 ? reinterpret_cast<void *>(set_n_threads) : nullptr;
        },
    },
    /* .context     = */ nullptr,
};

ggml_backend_device_i device_interface() {
    ggml_backend_device_i iface = {};
    iface.get_name        = [](ggml_backend_dev_t) { return "SIM"; };
    iface.get_description = [](ggml_backend_dev_t) { return "simulated GPU"; };
    iface.get_type        = [](ggml_backend_dev_t) { return GGML_BACKEND_DEVICE_TYPE_GPU; };
    iface.init_backend    = new_backend;
    iface.get_buffer_type = [](ggml_backend_dev_t device) { return &sim_device::of(device).buffer_type; };
    iface.get_pager       = [](ggml_backend_dev_t device) { return sim_device::of(device).pager; };
    iface.supports_buft   = [](ggml_backend_dev_t device, ggml_backend_buffer_type_t type) { return type->device == device; };
    iface.supports_op     = [](ggml_backend_dev_t, const ggml_tensor * op) {
        return ggml_backend_dev_supports_op(ggml_backend_reg_dev_get(ggml_backend_cpu_reg(), 0), op);
    };
    iface.offload_op = [](ggml_backend_dev_t, const ggml_tensor * op) {
        const int64_t batch = op->op == GGML_OP_MUL_MAT ? op->ne[1] : op->op == GGML_OP_MUL_MAT_ID || op->op == GGML_OP_ROPE ? op->ne[2] : ggml_nrows(op);
        return op->op != GGML_OP_GET_ROWS && batch >= OFFLOAD_BATCH;
    };
    iface.get_memory = [](ggml_backend_dev_t device, size_t * free, size_t * total) {
        sim_device & sim = sim_device::of(device);
        lock guard(sim.mutex);
        *total = sim.capacity;
        *free  = sim.capacity - std::min(sim.capacity, sim.faults.foreign_bytes + sim.stats.used);
    };
    iface.get_props = [](ggml_backend_dev_t device, ggml_backend_dev_props * props) {
        props->name              = ggml_backend_dev_name(device);
        props->description       = ggml_backend_dev_description(device);
        props->type              = ggml_backend_dev_type(device);
        props->caps.mmap_support = true;
        ggml_backend_dev_memory(device, &props->memory_free, &props->memory_total);
    };
    iface.reset = [](ggml_backend_dev_t device) {
        sim_device & sim = sim_device::of(device);
        lock guard(sim.mutex);
        if (sim.stats.used > GGML_SIM_CONTEXT_SIZE) {
            return false;
        }
        sim.stats.awake = false;
        sim.stats.used  = 0;
        return true;
    };
    return iface;
}

} // namespace

ggml_backend_dev_t ggml_sim_device_new(size_t capacity) {
    ggml_cpu_init();

    sim_device * sim = new sim_device{};
    sim->capacity = capacity;
    sim->pager    = ggml_backend_pager_new(pager_interface, sim, GRANULARITY);
    sim->device   = { device_interface(), &registry, sim };

    sim->buffer_type.device              = &sim->device;
    sim->buffer_type.iface.get_name      = [](ggml_backend_buffer_type_t type) { return ggml_backend_dev_name(type->device); };
    sim->buffer_type.iface.get_alignment = [](ggml_backend_buffer_type_t) -> size_t { return 128; };
    sim->buffer_type.iface.alloc_buffer  = [](ggml_backend_buffer_type_t type, size_t size) {
        return ggml_backend_dev_is_paging(type->device) ? ggml_backend_paged_buffer_alloc(type, size) : nullptr;
    };
    return &sim->device;
}

void ggml_sim_device_free(ggml_backend_dev_t device) {
    ggml_backend_pager_free(sim_device::of(device).pager);
    delete &sim_device::of(device);
}

void ggml_sim_device_set_faults(ggml_backend_dev_t device, ggml_sim_faults faults) {
    lock guard(sim_device::of(device).mutex);
    sim_device::of(device).faults = faults;
}

ggml_sim_stats ggml_sim_device_stats(ggml_backend_dev_t device) {
    lock guard(sim_device::of(device).mutex);
    return sim_device::of(device).stats;
}
