"""Each endpoint, through OpenAI's own client."""

import json
import math
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import numpy
import openai
import pydantic
import pytest
from conftest import KEY, LLM, ROOT, WHISPER
from prometheus_client.openmetrics.parser import text_string_to_metric_families

FRANCE = [{"role": "user", "content": "What is the capital of France?"}]
GREEDY = {"temperature": 0, "max_tokens": 24}
RECORDING = ROOT / "samples/turn-1.wav"


def test_models_are_listed_with_language_models_first(client):
    names = [model.id for model in client.models.list()]
    assert names == [LLM, "smol", "assistant", "minilm", WHISPER, "whisper-1"]
    assert client.models.retrieve(LLM).id == LLM


def test_a_reply_is_the_same_whole_streamed_and_from_parts(client):
    whole = client.chat.completions.create(model="smol", messages=FRANCE, **GREEDY)
    text = whole.choices[0].message.content
    assert "Paris" in text

    parts = [{"role": "user", "content": [{"type": "text", "text": FRANCE[0]["content"]}]}]
    usage = {"include_usage": True}
    with client.chat.completions.stream(
        model=LLM, messages=parts, stream_options=usage, **GREEDY
    ) as stream:
        streamed = stream.until_done().current_completion_snapshot
    assert streamed.choices[0].message.content == text
    assert streamed.usage.prompt_tokens_details.cached_tokens == whole.usage.prompt_tokens - 1


def test_stop_strings_and_log_probabilities(client):
    reply = client.chat.completions.create(
        model="smol", messages=FRANCE, stop="Paris", logprobs=True, top_logprobs=3, **GREEDY
    ).choices[0]
    assert reply.finish_reason == "stop" and "Paris" not in reply.message.content
    for token in reply.logprobs.content:
        assert token.token == token.top_logprobs[0].token == bytes(token.bytes).decode()
        assert 0 < sum(math.exp(other.logprob) for other in token.top_logprobs) <= 1.001


def test_a_reply_parses_into_a_typed_model(client):
    class Capital(pydantic.BaseModel):
        city: Literal["Rome", "Paris", "Oslo"]
        is_large: bool

    reply = client.chat.completions.parse(
        model="smol", messages=FRANCE, response_format=Capital, temperature=0, max_tokens=200
    )
    assert reply.choices[0].message.parsed.city == "Paris"


def test_json_mode_gives_an_object(client):
    question = [{"role": "user", "content": 'Reply with this JSON: {"capital": "Paris"}'}]
    reply = client.chat.completions.create(
        model="smol", messages=question, response_format={"type": "json_object"}, **GREEDY
    )
    assert "Paris" in json.loads(reply.choices[0].message.content).values()


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_tool_is_called_and_its_result_is_used(client, is_streamed):
    class Weather(pydantic.BaseModel):
        city: str

    def ask(**options):
        options |= {"model": "assistant", "messages": messages, "temperature": 0, "max_tokens": 60}
        options["tools"] = [openai.pydantic_function_tool(Weather, description="The forecast.")]
        if not is_streamed:
            return client.chat.completions.parse(**options).choices[0]
        with client.chat.completions.stream(**options) as stream:
            return stream.get_final_completion().choices[0]

    messages = [{"role": "user", "content": "What is the weather in Paris?"}]
    calling = ask(tool_choice={"type": "function", "function": {"name": "Weather"}})
    (call,) = calling.message.tool_calls
    assert (calling.finish_reason, call.function.parsed_arguments.city) == ("tool_calls", "Paris")
    result = "It is 37 degrees and sunny in Paris."
    messages += [calling.message, {"role": "tool", "tool_call_id": call.id, "content": result}]
    assert "37" in ask(tool_choice="none").message.content


def test_clients_at_once_each_get_their_own_answer(client):
    def ask(country):
        messages = [{"role": "user", "content": f"What is the capital of {country}?"}]
        reply = client.chat.completions.create(model="smol", messages=messages, **GREEDY)
        return reply.choices[0].message.content

    capitals = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo", "Germany": "Berlin"}
    with ThreadPoolExecutor(len(capitals)) as threads:
        for capital, text in zip(capitals.values(), threads.map(ask, capitals), strict=True):
            assert capital in text


def test_completions(client):
    options = {"model": "smol", "temperature": 0, "max_tokens": 4}
    whole = client.completions.create(prompt=["1, 2, 3,", "a b c"], logprobs=2, **options)
    first = whole.choices[0]
    assert first.text.startswith(" 4,") and whole.choices[1].index == 1
    assert "".join(first.logprobs.tokens) == first.text and first.logprobs.text_offset[0] == 8
    # The client's type requires a reason in every chunk, which OpenAI itself does not send.
    lenient = openai.OpenAI(base_url=client.base_url, api_key=KEY)
    stream = lenient.completions.create(prompt="1, 2, 3,", echo=True, stream=True, **options)
    pieces = [chunk.choices[0] for chunk in stream]
    assert "".join(piece.text for piece in pieces) == "1, 2, 3," + first.text
    assert pieces[-1].finish_reason == "length"


def test_embeddings_give_the_published_similarities(client):
    texts = ["The weather is lovely today.", "It's so sunny outside!", "He drove to the stadium."]
    plain = client.embeddings.create(model="minilm", input=texts, encoding_format="float")
    vectors = numpy.array([item.embedding for item in plain.data])
    # These are in the quick start of Sentence Transformers.
    assert vectors @ vectors[0] == pytest.approx([1, 0.6660, 0.1046], abs=0.002)

    # The client asks for base64 by default, which its own strict types do not allow.
    lenient = openai.OpenAI(base_url=client.base_url, api_key=KEY)
    (short,) = lenient.embeddings.create(model="minilm", input=texts[0], dimensions=8).data
    assert short.embedding == pytest.approx(vectors[0, :8] / numpy.linalg.norm(vectors[0, :8]))
    marked = lenient.embeddings.create(model="minilm", input="[SEP]")
    assert marked.usage.prompt_tokens > len(["[CLS]", "[SEP]", "[SEP]"])


@pytest.mark.parametrize("task", ["transcriptions", "translations"])
def test_speech_in_every_format(client, task):
    def hear(response_format):
        create = getattr(client.audio, task).create
        return create(model="whisper-1", file=RECORDING, response_format=response_format)

    text = hear("json").text
    assert "green" in text and hear("text") == text + "\n"
    assert hear("srt").startswith("1\n00:00:00,") and hear("vtt").startswith("WEBVTT\n\n00:00:00.")
    verbose = hear("verbose_json")
    assert (verbose.text, verbose.language) == (text, "english")
    for segment in verbose.segments:
        assert segment.start < segment.end <= verbose.duration and segment.tokens
        assert -1 < segment.avg_logprob < 0 <= segment.no_speech_prob < 0.5


def test_words_have_times(client):
    verbose = client.audio.transcriptions.create(
        model="whisper-1",
        file=RECORDING,
        response_format="verbose_json",
        timestamp_granularities=["word"],
    )
    assert " ".join(word.word for word in verbose.words) == verbose.text
    times = [time for word in verbose.words for time in (word.start, word.end)]
    assert times == sorted(times) and times[0] < 0.5 and 3 < times[-1] <= verbose.duration


def test_a_transcription_streams(client):
    *deltas, done = client.audio.transcriptions.create(
        model="whisper-1", file=RECORDING, stream=True, language="en"
    )
    assert "".join(event.delta for event in deltas) == done.text != ""


def test_errors_become_the_clients_own_types(client):
    with pytest.raises(openai.NotFoundError) as caught:
        client.chat.completions.create(model="gpt-5", messages=FRANCE)
    assert (caught.value.code, caught.value.param) == ("model_not_found", "model")
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").models.list()
    with pytest.raises(openai.BadRequestError) as caught:
        client.embeddings.create(model="minilm", input="word " * 600)
    assert caught.value.code == "context_length_exceeded"
    with pytest.raises(openai.BadRequestError, match="web_search_options"):
        client.chat.completions.create(model="smol", messages=FRANCE, web_search_options={})


def test_prometheus_reads_the_metrics(client, server):
    client.chat.completions.create(model="smol", messages=FRANCE, max_tokens=1)
    headers = {"Authorization": f"Bearer {KEY}"}
    request = urllib.request.Request(server.url.removesuffix("v1") + "metrics", headers=headers)
    with urllib.request.urlopen(request) as response:
        families = text_string_to_metric_families(response.read().decode())
    values = {sample.name: sample.value for family in families for sample in family.samples}
    assert 0 < values["ggml_turns_gpu_peak_bytes"] <= values["ggml_turns_gpu_budget_bytes"]
