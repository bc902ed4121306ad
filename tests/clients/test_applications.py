"""The requests that Home Assistant and Open WebUI send."""

import asyncio
import json
import wave

import openai
import pytest
from conftest import ROOT, WHISPER
from wyoming.asr import Transcribe, Transcript
from wyoming.audio import wav_to_chunks
from wyoming.client import AsyncClient
from wyoming.error import Error
from wyoming.info import Describe, Info

ROOMS = ["kitchen", "hall", "study"]
ARGUMENTS = {"type": "object", "properties": {"name": {"enum": ROOMS}}, "required": ["name"]}
TURN_ON = {
    "type": "function",
    "function": {"name": "HassTurnOn", "description": "Turns a light on.", "parameters": ARGUMENTS},
}


def home(time: str) -> list[dict]:
    devices = "".join(f"- names: Light {number}\n  domain: light\n" for number in range(180))
    return [
        {"role": "system", "content": f"You run a smart home.\n{devices}The time is {time}."},
        {"role": "user", "content": "Turn on the light in the kitchen."},
    ]


def test_home_assistant_sets_up_with_one_tool_and_three_tokens(client):
    reply = client.chat.completions.create(
        model="assistant", messages=home("noon")[1:], tools=[TURN_ON], max_tokens=3, temperature=0
    )
    assert (reply.choices[0].finish_reason, reply.usage.completion_tokens) == ("length", 3)


def test_home_assistant_streams_a_call_and_its_long_prompt_stays_cached_as_time_passes(client):
    def ask(time):
        stream = client.chat.completions.create(
            model="assistant",
            messages=home(time),
            tools=[TURN_ON],
            tool_choice="required",
            parallel_tool_calls=False,
            temperature=0,
            user="a-conversation",
            stream=True,
            stream_options={"include_usage": True},
        )
        *chunks, last = stream
        return [chunk.choices[0].delta for chunk in chunks], last.usage

    ask("12:00:01")
    deltas, usage = ask("12:00:09")
    assert usage.prompt_tokens - 40 < usage.prompt_tokens_details.cached_tokens > 2000
    assert deltas[0].role == "assistant"
    calls = [call for delta in deltas if delta.tool_calls for (call,) in [delta.tool_calls]]
    assert calls[0].id and calls[0].function.name == "HassTurnOn"
    assert json.loads("".join(call.function.arguments for call in calls))["name"] in ROOMS


def test_home_assistant_asks_for_a_strict_schema_beside_its_tools(client):
    schema = {"name": "task", "strict": True, "schema": ARGUMENTS}
    reply = client.chat.completions.create(
        model="assistant",
        messages=[{"role": "user", "content": "Where does one cook?"}],
        tools=[TURN_ON],
        response_format={"type": "json_schema", "json_schema": schema},
        reasoning_effort="none",
        max_tokens=60,
        temperature=0,
    )
    assert json.loads(reply.choices[0].message.content)["name"] in ROOMS


def test_home_assistants_image_is_refused_and_not_ignored(client):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    with pytest.raises(openai.BadRequestError, match="image_url"):
        client.chat.completions.create(
            model="smol", messages=[{"role": "user", "content": [image]}]
        )


def test_open_webuis_requests_for_a_title_and_tags_leave_the_conversation_cached(client):
    def ask(messages, **options):
        return client.chat.completions.create(model="smol", messages=messages, **options)

    messages = [{"role": "user", "content": "Tell me about the rivers of Europe. " * 8}]
    stream = ask(messages, stream=True, max_tokens=20, stream_options={"include_usage": True})
    *chunks, last = stream
    text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    for task in ("a title", "tags"):
        request = f"### Task:\nGenerate {task} for this chat.\n{messages[0]['content']}\n{text}"
        ask([{"role": "user", "content": request}], stream=False, max_completion_tokens=8)
    messages += [{"role": "assistant", "content": text}, {"role": "user", "content": "And Asia?"}]
    usage = ask(messages, max_tokens=1).usage
    assert usage.prompt_tokens_details.cached_tokens >= last.usage.prompt_tokens


def test_open_webui_uploads_what_a_browser_has_recorded(client):
    file = ROOT / "tests/data/audio/speech/opus.webm"
    assert "color" in client.audio.transcriptions.create(model="whisper-1", file=file).text


def exchange(server, events):
    async def run():
        async with AsyncClient.from_uri(server.wyoming) as connection:
            for event in events:
                await connection.write_event(event.event())
            return await connection.read_event()

    return asyncio.run(run())


def test_wyoming_describes_its_models(server):
    (program,) = Info.from_event(exchange(server, [Describe()])).asr
    (model,) = program.models
    assert program.installed and program.attribution.name and model.installed
    assert model.name == WHISPER and {"en", "de"} <= set(model.languages)


@pytest.mark.parametrize("name", ["turn-1", "turn-2"])
def test_wyoming_hears_what_an_upload_does(server, client, name):
    path = ROOT / f"samples/{name}.wav"
    with wave.open(str(path)) as file:
        sound = list(wav_to_chunks(file, 1024, start_event=True, stop_event=True))
    heard = Transcript.from_event(exchange(server, [Transcribe(language="en"), *sound]))
    uploaded = client.audio.transcriptions.create(model="whisper-1", file=path, language="en")
    assert heard.text == uploaded.text != ""


def test_wyoming_reports_an_unknown_model(server):
    assert Error.from_event(exchange(server, [Transcribe(name="other")])).code == "model_not_found"
