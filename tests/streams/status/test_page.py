"""The status page of a real learner, in a real browser."""

import asyncio
import json
from contextlib import contextmanager

import jsonschema
import pytest
from playwright.sync_api import expect

from dseta.live_demo import play
from dseta.serving.settings import HttpSettings
from dseta.streams.messages.decoding import Decoder
from dseta.streams.recordings.archive import feeds_of
from dseta.streams.service.process import learn_from_http
from dseta.streams.settings import StreamSettings
from tests.support.browser import browser_page
from tests.support.engines import open_engine
from tests.support.kafka import free_port
from tests.support.recordings import a_trip, at, tiny_recording
from tests.support.serving import call, eventually, is_listening
from tests.support.streams import in_background

MARKUP = "<img src=x onerror=alert(1)>"
COLOURS = """() => {
    const {width, height} = map, pixels = map.getContext("2d").getImageData(0, 0, width, height).data;
    return new Set(new Uint32Array(pixels.buffer)).size;
}"""
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def page():
    with browser_page() as page:
        yield page


@contextmanager
def learner(folder, feeders=(), **http):
    served, http = tiny_recording(6, 12).served, HttpSettings(port=free_port(), **http)
    with open_engine(folder, served.network) as (engine, _):
        engine.adopt(served)
        engine.alert("drift", MARKUP)
        decoder, stream = Decoder(engine.network, served.zone), StreamSettings(idle_s=0.2, grace_s=0)
        with in_background(learn_from_http(engine, decoder, MARKUP, stream, http, feeders)):
            eventually(lambda: is_listening(http.port))
            yield http.port


def test_the_page_follows_the_learner_and_needs_nothing_else(page, tmp_path, monkeypatch):
    monkeypatch.setattr("dseta.live_demo.SPEED", 10**6)
    recording, asked, errors, go = tiny_recording(6, 12), [], [], []

    async def feed(source):
        while not go:
            await asyncio.sleep(0.01)
        await play(feeds_of(recording.messages), recording.start, source)

    page.on("request", lambda request: asked.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    with learner(tmp_path, [feed]) as port:
        page.goto(f"http://127.0.0.1:{port}/")
        expect(page.locator("#summary")).to_contain_text(f"Serving {recording.served.version}")
        expect(page.locator("#health")).to_have_text("Healthy")
        go.append(True)
        call(port, "/v1/trips", [a_trip(7, duration_s=0, driver_id="maria-rossi")] * 2)
        expect(page.locator("#summary")).to_contain_text("Serving hourly-20241002T1000Z")
        expect(page.locator("#versions tr").nth(1)).to_contain_text("serving")
        expect(page.locator("#rejects tr").nth(1).locator("td")).to_have_text(
            ["2", "/v1/trips", "item 1", "duration_s", "must be from 1 to 86400"]
        )
        expect(page.locator("#chart polyline")).to_have_count(2)
        status = call(port, "/v1/status", b"")[1]
        expect(page.locator(".tile b").first).to_have_text(f"{status['error']['mae_s']:.1f} s")
        assert "maria" not in json.dumps(status)
        assert page.evaluate(COLOURS) > 100
        expect(page.locator("h1")).to_have_text(MARKUP)
        expect(page.locator("#alerts")).to_contain_text(MARKUP)
        assert page.locator("img").count() == 0
    expect(page.locator("#health")).to_have_text("Not answering")
    assert not errors
    assert all(url.startswith(f"http://127.0.0.1:{port}/") for url in asked)


def test_with_a_token_the_page_asks_for_it_even_where_queries_are_open(page, tmp_path):
    with learner(tmp_path, token="secret", open_queries=True) as port:
        assert [call(port, path, b"")[0] for path in ("/v1/status", "/v1/map")] == [401, 401]
        page.goto(f"http://127.0.0.1:{port}/")
        expect(page.locator("#health")).to_have_text("Locked")
        page.fill("#token", "secret")
        page.click("button")
        expect(page.locator("#health")).to_have_text("Healthy")
        expect(page.locator("#login")).to_be_hidden()


def test_the_openapi_document_of_a_learner_describes_how_it_takes_events(tmp_path):
    slot = {"slot_start": at(7), "link_id": [1, 2], "speed_kmh": [30, 0]}
    with learner(tmp_path) as port:
        document = call(port, "/openapi.json")[1]

        def fits(value, part):
            schema = part["content"]["application/json"]["schema"] | {"components": document["components"]}
            return jsonschema.Draft202012Validator(schema).is_valid(value)

        for path, body, expected in [
            ("/v1/trips", a_trip(7), 200),
            ("/v1/trips", [a_trip(7, duration_s=0)], 422),
            ("/v1/traffic", slot, 200),
            ("/v1/traffic", slot | {"speed_kmh": [-1, 900]}, 422),
            ("/v1/eta", {"links": [1, "2"], "depart": "2024-10-02T08:00", "rain_mm": 2}, 200),
            ("/v1/eta", {"links": [1], "rain_mm": -2}, 422),
            ("/v1/eta", {"links": []}, 422),
        ]:
            operation, (status, answer) = document["paths"][path]["post"], call(port, path, body)
            assert status == expected
            assert fits(body, operation["requestBody"]) == (status == 200)
            assert fits(answer, operation["responses"][str(status)])
