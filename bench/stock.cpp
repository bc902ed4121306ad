// The baselines that need the unpatched engines, through their C API. compare.py runs it.
//
// usage: stock MODE WHISPER LLM CONTEXT HISTORY ROUNDS [ARGUMENT...]
// Each mode but `recordings` prints one JSON object of median times in milliseconds.

#include "llama.h"
#include "whisper.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iterator>
#include <map>
#include <optional>
#include <string>
#include <thread>
#include <vector>

namespace {

// The same round as `ggml-turns bench`.
constexpr int WHISPER_TOKENS = 24, PROMPT_TOKENS = 32, GENERATED_TOKENS = 64, WARM_UP_ROUNDS = 2;

struct {
    const char * whisper;
    const char * llm;
    int context, history, rounds, threads;
} settings;

std::map<std::string, std::vector<double>> samples;

void require(bool succeeded, const char * what) {
    if (!succeeded) {
        fprintf(stderr, "stock: cannot %s\n", what);
        exit(1);
    }
}

template <typename F> void timed(const char * name, F step) {
    const auto start = std::chrono::steady_clock::now();
    step();
    samples[name].push_back(std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
}

template <typename F> void repeat(F round, int warm_up = WARM_UP_ROUNDS) {
    for (int i = -warm_up; i < settings.rounds; i++) {
        if (i == 0) {
            samples.clear();
        }
        round();
    }
}

std::vector<llama_token> tokens(int first, int count) {
    std::vector<llama_token> result;
    for (int i = first; i < first + count; i++) {
        result.push_back(300 + i * 7 % 200);
    }
    return result;
}

// 16 bit mono at 16 kHz, with a plain header
std::vector<float> read_wav(const std::string & path) {
    std::ifstream file(path, std::ios::binary);
    require(bool(file.seekg(44)), "read a recording");
    std::vector<float> audio;
    for (int16_t sample; file.read((char *) &sample, sizeof(sample)); ) {
        audio.push_back(sample / 32768.0f);
    }
    return audio;
}

struct Llama {
    llama_model *     model;
    llama_context *   context;
    llama_batch_ext * batch;

    // The rounds feed token ids, so the baselines may skip the tokenizer, which ours does not.
    explicit Llama(llama_load_mode mode, bool skips_tokenizer = true, int gpu_layers = -1, int sequences = 1, bool unified = false) {
        llama_model_kv_override overrides[2] = { { LLAMA_KV_OVERRIDE_TYPE_STR, "tokenizer.ggml.model", {} }, {} };
        strcpy(overrides[0].val_str, "none");

        llama_model_params model_params = llama_model_default_params();
        model_params.load_mode    = mode;
        model_params.n_gpu_layers = gpu_layers;
        model_params.kv_overrides = skips_tokenizer ? overrides : nullptr;
        timed("llm_load", [&] { model = llama_model_load_from_file(settings.llm, model_params); });
        require(model, "load the language model");

        llama_context_params params = llama_context_default_params();
        params.n_ctx         = settings.context;
        params.n_outputs_max = params.n_seq_max = sequences;
        params.kv_unified    = unified;
        params.n_threads = params.n_threads_batch = settings.threads;
        context = llama_init_from_model(model, params);
        require(context, "create a context");
        batch = llama_batch_ext_init(context);
    }

    ~Llama() {
        llama_batch_ext_free(batch);
        llama_free(context);
        llama_model_free(model);
    }

    void evaluate(std::vector<llama_token> input, llama_seq_id sequence = 0) {
        llama_pos position = llama_memory_seq_pos_max(llama_get_memory(context), sequence) + 1;
        for (size_t first = 0; first < input.size(); first += llama_n_batch(context)) {
            const int count = std::min<size_t>(llama_n_batch(context), input.size() - first);
            llama_batch_ext_clear(batch);
            for (int i = 0; i < count; i++, position++) {
                llama_batch_ext_set_pos(batch, llama_batch_ext_add_token(batch, sequence, input[first + i]), &position);
            }
            llama_batch_ext_set_output_logits(batch, count - 1, true);
            require(llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch) == 0, "decode");
        }
        llama_synchronize(context);
    }

    void truncate(int length) { llama_memory_seq_rm(llama_get_memory(context), 0, length, -1); }

    void turn(int prompt = PROMPT_TOKENS, int generated = GENERATED_TOKENS) {
        timed("prompt", [&] {
            truncate(settings.history);
            evaluate(tokens(settings.history, prompt));
        });
        timed("generate", [&] {
            for (llama_token token : tokens(settings.history + prompt, generated)) {
                evaluate({ token });
            }
        });
    }

    void save(std::vector<uint8_t> & state) {
        state.resize(llama_state_seq_get_size(context, 0));
        require(llama_state_seq_get_data(context, state.data(), state.size(), 0), "save the state");
    }

    void restore(const std::vector<uint8_t> & state) { require(llama_state_seq_set_data(context, state.data(), state.size(), 0), "restore the state"); }
};

struct Whisper {
    whisper_context * context;

    Whisper() {
        timed("whisper_load", [&] { context = whisper_init_from_file_with_params(settings.whisper, whisper_context_default_params()); });
        require(context, "load whisper");

        static const std::vector<float> spectrogram(3000 * whisper_model_n_mels(context), 0.1f);
        whisper_set_mel(context, spectrogram.data(), 3000, whisper_model_n_mels(context));
    }

    ~Whisper() { whisper_free(context); }

    void turn() {
        timed("whisper", [&] {
            require(whisper_encode(context, 0, settings.threads) == 0, "encode");
            int position = 0;
            for (whisper_token token : tokens(0, WHISPER_TOKENS)) {
                require(whisper_decode(context, &token, 1, position++, settings.threads) == 0, "decode speech");
            }
        });
    }

    void transcribe(const std::vector<float> & audio, const char * language = "auto") {
        whisper_full_params params = whisper_full_default_params(WHISPER_SAMPLING_GREEDY);
        params.n_threads      = settings.threads;
        params.print_progress = false;
        params.language       = language;
        timed("transcribe", [&] { require(whisper_full(context, params, audio.data(), audio.size()) == 0, "transcribe"); });
    }
};

std::vector<uint8_t> history_state() {
    Llama llama(LLAMA_LOAD_MODE_MMAP);
    llama.evaluate(tokens(0, settings.history));
    std::vector<uint8_t> state;
    llama.save(state);
    return state;
}

void resident() {
    Whisper whisper;
    Llama   llama(LLAMA_LOAD_MODE_MMAP);
    llama.evaluate(tokens(0, settings.history));
    const std::vector<float> speech = read_wav("samples/turn-1.wav");
    repeat([&] {
        timed("round", [&] {
            whisper.turn();
            llama.turn();
        });
        whisper.transcribe(speech);
    });
}

void reload(llama_load_mode mode) {
    std::vector<uint8_t> state = history_state();
    repeat([&] {
        timed("round", [&] {
            Whisper().turn();
            Llama llama(mode);
            llama.restore(state);
            llama.turn();
            llama.save(state);
        });
    }, 1);
}

// A first load needs the tokenizer. With no rounds it loads once, to be timed from outside.
void load(llama_load_mode mode) {
    repeat([&] {
        Llama   llama(mode, false);
        Whisper whisper;
    }, 1);
}

void save(const char * path) {
    const std::vector<uint8_t> state = history_state();
    require(bool(std::ofstream(path, std::ios::binary).write((const char *) state.data(), state.size())), "write the state");
}

// Prints when the first logits were ready, on the clock with which the caller noted the start.
void resume(const char * path, llama_load_mode mode) {
    Llama         llama(mode);
    std::ifstream file(path, std::ios::binary | std::ios::ate);
    require(bool(file), "read the state");
    std::vector<uint8_t> state(file.tellg());
    file.seekg(0).read((char *) state.data(), state.size());
    llama.restore(state);
    llama.evaluate(tokens(settings.history, PROMPT_TOKENS));
    printf("{\"ready\": %.3f}\n", std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now().time_since_epoch()).count());
    fflush(stdout);
    _Exit(0);
}

void offload(llama_load_mode mode, int gpu_layers, int prompt, int generated) {
    Llama llama(mode, true, gpu_layers);
    repeat([&] { llama.turn(prompt, generated); }, 1);
}

// Eight sequences of 512 tokens get 256 more each. Nothing is sampled.
void together(bool unified) {
    constexpr int SEQUENCES = 8;

    Llama llama(LLAMA_LOAD_MODE_MMAP, true, -1, SEQUENCES, unified);
    repeat([&] {
        llama_memory_clear(llama_get_memory(llama.context), false);
        for (int sequence = 0; sequence < SEQUENCES; sequence++) {
            llama.evaluate(tokens(sequence, 512), sequence);
        }
        timed("together", [&] {
            for (llama_pos position = 512; position < 512 + 256; position++) {
                llama_batch_ext_clear(llama.batch);
                for (int sequence = 0; sequence < SEQUENCES; sequence++) {
                    llama_batch_ext_set_pos(llama.batch, llama_batch_ext_add_token(llama.batch, sequence, 300 + sequence), &position);
                    llama_batch_ext_set_output_logits(llama.batch, sequence, true);
                }
                require(llama_process(llama.context, LLAMA_PROCESS_TYPE_DECODE, llama.batch) == 0, "decode");
                llama_synchronize(llama.context);
            }
        });
    }, 1);
}

// Prints a line for each recording, as speech/timing.rs does.
void recordings(const char * language, const std::vector<std::string> & paths) {
    Whisper whisper;
    for (const std::string & path : paths) {
        const std::vector<float> audio = read_wav(path);
        samples.clear();
        repeat([&] { whisper.transcribe(audio, language); }, 0);
        for (double time : samples["transcribe"]) {
            printf("%.3f ", time);
        }
        putchar('\t');
        for (int i = 0; i < whisper_full_n_segments(whisper.context); i++) {
            fputs(whisper_full_get_segment_text(whisper.context, i), stdout);
        }
        putchar('\n');
    }
}

// From the file to the logits after a short prompt, in a process that is already running.
void first_token(llama_load_mode mode) {
    repeat([&] {
        std::optional<Llama> llama;
        timed("first_token", [&] { llama.emplace(mode, false).evaluate(tokens(0, PROMPT_TOKENS)); });
    }, 1);
}

} // namespace

int main(int argc, char ** argv) {
    require(argc >= 7, "run without arguments: see the top of stock.cpp");
    settings = { argv[2], argv[3], atoi(argv[4]), atoi(argv[5]), atoi(argv[6]), 0 };
    settings.threads = getenv("THREADS") ? atoi(getenv("THREADS")) : std::thread::hardware_concurrency();

    const std::string              mode = argv[1];
    const std::vector<std::string> more(argv + 7, argv + argc);
    const auto has = [&](const char * word) { return std::find(more.begin(), more.end(), word) != more.end(); };
    const llama_load_mode load_mode = has("no-mmap") ? LLAMA_LOAD_MODE_NONE : LLAMA_LOAD_MODE_MMAP;

    const ggml_log_callback errors_only = [](ggml_log_level level, const char * text, void *) {
        if (level == GGML_LOG_LEVEL_ERROR) {
            fputs(text, stderr);
        }
    };
    llama_log_set(errors_only, nullptr);
    whisper_log_set(errors_only, nullptr);
    llama_backend_init();

    if (mode == "resident") {
        resident();
    } else if (mode == "reload") {
        reload(load_mode);
    } else if (mode == "load") {
        load(load_mode);
    } else if (mode == "save") {
        save(more.at(0).c_str());
    } else if (mode == "resume") {
        resume(more.at(0).c_str(), load_mode);
    } else if (mode == "offload") {
        offload(load_mode, std::stoi(more.at(0)), std::stoi(more.at(1)), std::stoi(more.at(2)));
    } else if (mode == "together") {
        together(has("unified"));
    } else if (mode == "recordings") {
        recordings(more.at(0).c_str(), { more.begin() + 1, more.end() });
        return 0;
    } else if (mode == "first-token") {
        first_token(load_mode);
    } else {
        require(false, "run an unknown mode");
    }

    const char * separator = "";
    putchar('{');
    for (auto & [name, times] : samples) {
        std::sort(times.begin(), times.end());
        printf("%s\"%s\": %.3f", separator, name.c_str(), times[times.size() / 2]);
        separator = ", ";
    }
    puts("}");
}
