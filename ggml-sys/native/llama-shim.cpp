#include "llama-shim.h"

#include "exception.h"
#include "llama-ext.h"

struct llama_model * try_llama_model_load_from_file(const char * path, struct llama_model_params params) {
    return guarded([&] { return llama_model_load_from_file(path, params); });
}

struct llama_context * try_llama_init_from_model(struct llama_model * model, struct llama_context_params params) {
    return guarded([&] { return llama_init_from_model(model, params); });
}

struct llama_adapter_lora * try_llama_adapter_lora_init(struct llama_model * model, const char * path) {
    return guarded([&] { return llama_adapter_lora_init(model, path); });
}

int32_t try_llama_set_adapters_lora(struct llama_context * ctx, struct llama_adapter_lora ** adapters, size_t n_adapters, float * scales) {
    return guarded([&] { return llama_set_adapters_lora(ctx, adapters, n_adapters, scales); });
}

int32_t try_llama_decode(struct llama_context * ctx, struct llama_batch batch) {
    return guarded([&] { return llama_decode(ctx, batch); });
}

struct llama_batch_ext * try_llama_batch_ext_init(struct llama_context * ctx) {
    return guarded([&] { return llama_batch_ext_init(ctx); });
}

int32_t try_llama_batch_ext_add_token(struct llama_batch_ext * batch, llama_seq_id sequence, llama_token token) {
    return guarded([&] { return llama_batch_ext_add_token(batch, sequence, token); });
}

int32_t try_llama_process(struct llama_context * ctx, enum llama_process_type type, struct llama_batch_ext * batch) {
    return guarded([&] { return llama_process(ctx, type, batch); });
}

int32_t try_llama_tokenize(const struct llama_vocab * vocab, const char * text, int32_t length, llama_token * tokens, int32_t n_max, bool add_special, bool parse_special) {
    return guarded([&] { return llama_tokenize(vocab, text, length, tokens, n_max, add_special, parse_special); });
}

int32_t try_llama_token_to_piece(const struct llama_vocab * vocab, llama_token token, char * piece, int32_t length, int32_t lstrip, bool special) {
    return guarded([&] { return llama_token_to_piece(vocab, token, piece, length, lstrip, special); });
}

size_t try_llama_state_seq_get_size(struct llama_context * ctx, llama_seq_id sequence) {
    return guarded([&] { return llama_state_seq_get_size(ctx, sequence); });
}

size_t try_llama_state_seq_get_data(struct llama_context * ctx, uint8_t * state, size_t size, llama_seq_id sequence) {
    return guarded([&] { return llama_state_seq_get_data(ctx, state, size, sequence); });
}

size_t try_llama_state_seq_set_data(struct llama_context * ctx, const uint8_t * state, size_t size, llama_seq_id sequence) {
    return guarded([&] { return llama_state_seq_set_data(ctx, state, size, sequence); });
}

size_t try_llama_state_seq_get_size_ext(struct llama_context * ctx, llama_seq_id sequence, llama_state_seq_flags flags) {
    return guarded([&] { return llama_state_seq_get_size_ext(ctx, sequence, flags); });
}

size_t try_llama_state_seq_get_data_ext(struct llama_context * ctx, uint8_t * state, size_t size, llama_seq_id sequence, llama_state_seq_flags flags) {
    return guarded([&] { return llama_state_seq_get_data_ext(ctx, state, size, sequence, flags); });
}

size_t try_llama_state_seq_set_data_ext(struct llama_context * ctx, const uint8_t * state, size_t size, llama_seq_id sequence, llama_state_seq_flags flags) {
    return guarded([&] { return llama_state_seq_set_data_ext(ctx, state, size, sequence, flags); });
}

struct llama_sampler * try_llama_sampler_init_grammar(const struct llama_vocab * vocab, const char * grammar, const char * root) {
    return guarded([&] { return llama_sampler_init_grammar(vocab, grammar, root); });
}

void try_llama_sampler_apply(struct llama_sampler * sampler, llama_token_data_array * candidates) {
    return guarded([&] { return llama_sampler_apply(sampler, candidates); });
}

void try_llama_sampler_accept(struct llama_sampler * sampler, llama_token token) {
    return guarded([&] { return llama_sampler_accept(sampler, token); });
}

llama_memory_usage try_llama_get_memory_usage(const struct llama_context * ctx, bool host) {
    return guarded([&] {
        llama_memory_usage usage = {};
        for (const auto & [type, sizes] : llama_get_memory_breakdown(ctx)) {
            ggml_backend_dev_t device = ggml_backend_buft_get_device(type);
            if (host == (ggml_backend_buft_is_host(type) || !device || ggml_backend_dev_type(device) == GGML_BACKEND_DEVICE_TYPE_CPU)) {
                usage.weights += sizes.model;
                usage.state   += sizes.context;
                usage.compute += sizes.compute;
            }
        }
        return usage;
    });
}
