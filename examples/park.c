// Parks a llama context, gives the whole device back, and carries on, with the patched C API alone.
//
// usage: park MODEL.gguf
// It runs on the first GPU, or on the simulated one when compiled with WITH_SIM.

#include "ggml-paging.h"
#include "llama.h"
#ifdef WITH_SIM
#include "sim.h"
#endif

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition) ((condition) ? (void) 0 : (fprintf(stderr, "park: failed: %s\n", #condition), exit(1)))

enum { MAX_BUFFERS = 64, PROMPT_LENGTH = 8 };

static void park(ggml_backend_dev_t device, struct llama_context * context) {
    llama_synchronize(context);

    ggml_backend_buffer_t buffers[MAX_BUFFERS];
    const size_t count = ggml_backend_dev_paged_buffers(device, buffers, MAX_BUFFERS);
    REQUIRE(count <= MAX_BUFFERS);
    for (size_t i = 0; i < count; i++) {
        if (ggml_backend_buffer_get_usage(buffers[i]) == GGML_BACKEND_BUFFER_USAGE_COMPUTE) {
            ggml_backend_buffer_discard(buffers[i], 0, SIZE_MAX);
        } else {
            REQUIRE(ggml_backend_buffer_evict(buffers[i], 0, SIZE_MAX) == GGML_STATUS_SUCCESS);
        }
    }
    // Leave this out if anything else in the process uses CUDA.
    REQUIRE(ggml_backend_dev_reset(device));
}

// Reads tokens from a position on, and returns the logits after the last. Decoding restores what it needs.
static const float * decode(struct llama_context * context, llama_pos position, const llama_token * tokens, int count) {
    struct llama_batch_ext * batch = llama_batch_ext_init(context);
    for (int i = 0; i < count; i++, position++) {
        REQUIRE(llama_batch_ext_add_token(batch, 0, tokens[i]) == i && llama_batch_ext_set_pos(batch, i, &position));
    }
    REQUIRE(llama_batch_ext_set_output_logits(batch, count - 1, true));
    REQUIRE(llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch) == 0);
    llama_batch_ext_free(batch);
    return llama_get_logits_ith(context, -1);
}

// The logits of one more token after the prompt.
static const float * predict(struct llama_context * context) {
    const llama_token token = 400;
    llama_memory_seq_rm(llama_get_memory(context), 0, PROMPT_LENGTH, -1);
    return decode(context, PROMPT_LENGTH, &token, 1);
}

static void log_errors(enum ggml_log_level level, const char * text, void * stream) {
    if (level == GGML_LOG_LEVEL_ERROR) {
        fputs(text, stream);
    }
}

int main(int argc, char ** argv) {
    REQUIRE(argc == 2);
    llama_log_set(log_errors, stderr);
    llama_backend_init();
#ifdef WITH_SIM
    ggml_backend_dev_t devices[] = { ggml_sim_device_new((size_t) 16 << 30), NULL };
#else
    ggml_backend_dev_t devices[] = { ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_GPU), NULL };
#endif
    REQUIRE(devices[0] && ggml_backend_dev_enable_paging(devices[0], (struct ggml_backend_paging_params) { 0 }));

    struct llama_model_params model_params = llama_model_default_params();
    model_params.devices = devices;
    struct llama_model * model = llama_model_load_from_file(argv[1], model_params);
    REQUIRE(model);
    struct llama_context * context = llama_init_from_model(model, llama_context_default_params());
    REQUIRE(context);

    const llama_token prompt[PROMPT_LENGTH] = { 301, 302, 303, 304, 305, 306, 307, 308 };
    decode(context, 0, prompt, PROMPT_LENGTH);
    const size_t size = llama_vocab_n_tokens(llama_model_get_vocab(model)) * sizeof(float);
    float * expected = malloc(size);
    REQUIRE(expected);
    memcpy(expected, predict(context), size);

    for (int cycle = 0; cycle < 2; cycle++) {
        park(devices[0], context);
        REQUIRE(memcmp(expected, predict(context), size) == 0);
    }
    printf("parked and restored twice on %s, with identical logits\n", ggml_backend_dev_name(devices[0]));

    free(expected);
    llama_free(context);
    llama_model_free(model);
    return 0;
}
