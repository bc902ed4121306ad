#pragma once

// See exception.h for what the try_ functions do.

#include "llama.h"

#ifdef __cplusplus
extern "C" {
#endif

struct llama_model * try_llama_model_load_from_file(const char * path, struct llama_model_params params);
struct llama_context * try_llama_init_from_model(struct llama_model * model, struct llama_context_params params);
struct llama_adapter_lora * try_llama_adapter_lora_init(struct llama_model * model, const char * path);
int32_t try_llama_set_adapters_lora(struct llama_context * ctx, struct llama_adapter_lora ** adapters, size_t n_adapters, float * scales);
int32_t try_llama_decode(struct llama_context * ctx, struct llama_batch batch);
struct llama_batch_ext * try_llama_batch_ext_init(struct llama_context * ctx);
int32_t try_llama_batch_ext_add_token(struct llama_batch_ext * batch, llama_seq_id sequence, llama_token token);
int32_t try_llama_process(struct llama_context * ctx, enum llama_process_type type, struct llama_batch_ext * batch);
int32_t try_llama_tokenize(const struct llama_vocab * vocab, const char * text, int32_t length, llama_token * tokens, int32_t n_max, bool add_special, bool parse_special);
int32_t try_llama_token_to_piece(const struct llama_vocab * vocab, llama_token token, char * piece, int32_t length, int32_t lstrip, bool special);
size_t try_llama_state_seq_get_size(struct llama_context * ctx, llama_seq_id sequence);
size_t try_llama_state_seq_get_data(struct llama_context * ctx, uint8_t * state, size_t size, llama_seq_id sequence);
size_t try_llama_state_seq_set_data(struct llama_context * ctx, const uint8_t * state, size_t size, llama_seq_id sequence);
size_t try_llama_state_seq_get_size_ext(struct llama_context * ctx, llama_seq_id sequence, llama_state_seq_flags flags);
size_t try_llama_state_seq_get_data_ext(struct llama_context * ctx, uint8_t * state, size_t size, llama_seq_id sequence, llama_state_seq_flags flags);
size_t try_llama_state_seq_set_data_ext(struct llama_context * ctx, const uint8_t * state, size_t size, llama_seq_id sequence, llama_state_seq_flags flags);
struct llama_sampler * try_llama_sampler_init_grammar(const struct llama_vocab * vocab, const char * grammar, const char * root);
void try_llama_sampler_apply(struct llama_sampler * sampler, llama_token_data_array * candidates);
void try_llama_sampler_accept(struct llama_sampler * sampler, llama_token token);

struct llama_memory_usage {
    size_t weights;
    size_t state;
    size_t compute;
};

// The bytes that a context and its model have, or under no_alloc would have, in RAM or else on the GPU.
struct llama_memory_usage try_llama_get_memory_usage(const struct llama_context * ctx, bool host);

#ifdef __cplusplus
}
#endif
