#include "whisper-shim.h"

#include "exception.h"

struct whisper_context * try_whisper_init_with_params_no_state(struct whisper_model_loader * loader, struct whisper_context_params params) {
    return guarded([&] { return whisper_init_with_params_no_state(loader, params); });
}

struct whisper_state * try_whisper_init_state(struct whisper_context * ctx) {
    return guarded([&] { return whisper_init_state(ctx); });
}

int try_whisper_pcm_to_mel_with_state(struct whisper_context * ctx, struct whisper_state * state, const float * samples, int n_samples, int n_threads) {
    return guarded([&] { return whisper_pcm_to_mel_with_state(ctx, state, samples, n_samples, n_threads); });
}

int try_whisper_encode_with_state(struct whisper_context * ctx, struct whisper_state * state, int offset, int n_threads) {
    return guarded([&] { return whisper_encode_with_state(ctx, state, offset, n_threads); });
}

int try_whisper_decode_with_state(struct whisper_context * ctx, struct whisper_state * state, const whisper_token * tokens, int n_tokens, int n_past, int n_threads) {
    return guarded([&] { return whisper_decode_with_state(ctx, state, tokens, n_tokens, n_past, n_threads); });
}

int try_whisper_set_mel_with_state(struct whisper_context * ctx, struct whisper_state * state, const float * data, int n_len, int n_mel) {
    return guarded([&] { return whisper_set_mel_with_state(ctx, state, data, n_len, n_mel); });
}

int try_whisper_resize_state(struct whisper_context * ctx, struct whisper_state * state, int n_windows, int n_cells) {
    return guarded([&] { return whisper_resize_state(ctx, state, n_windows, n_cells); });
}

int try_whisper_encode_window(struct whisper_context * ctx, struct whisper_state * state, int i_window, int n_threads) {
    return guarded([&] { return whisper_encode_window(ctx, state, i_window, n_threads); });
}

int try_whisper_decode_step(struct whisper_context * ctx, struct whisper_state * state, const struct whisper_step * step, int n_threads) {
    return guarded([&] { return whisper_decode_step(ctx, state, step, n_threads); });
}

int try_whisper_tokenize(struct whisper_context * ctx, const char * text, whisper_token * tokens, int n_max_tokens) {
    return guarded([&] { return whisper_tokenize(ctx, text, tokens, n_max_tokens); });
}

int try_whisper_full_with_state(struct whisper_context * ctx, struct whisper_state * state, struct whisper_full_params params, const float * samples, int n_samples) {
    return guarded([&] { return whisper_full_with_state(ctx, state, params, samples, n_samples); });
}
