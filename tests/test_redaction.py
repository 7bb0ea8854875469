import json
from urllib.parse import quote

import pytest

from rltrack.redaction import is_secret_name, redact, redact_arguments, remember


@pytest.mark.parametrize("user", ["", "ann", "ann@example.com", "${env:USER}"])
@pytest.mark.parametrize("password", ["hunter2", "a b", "p@ss", "x:y/z", "1234"])
def test_a_password_is_starred(user, password):
    assert redact(f"at db://{user}:{password}@host:1/db now") == f"at db://{user}:***@host:1/db now"


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        ("db://host:1/x?password=abc&user=ann", "db://host:1/x?password=***&user=ann"),
        ("http://ann:pw@h/map@2x.png?apiKey=k", "http://ann:***@h/map@2x.png?apiKey=***"),
        ("https://0123456789abcdef@h/repo", "https://***@h/repo"),
        ("https://h/x?key=0123456789abcdef", "https://h/x?key=***"),
    ],
)
def test_a_token_in_a_url_is_starred(text, redacted):
    assert redact(text) == redacted


@pytest.mark.parametrize(
    "text",
    [
        "http://h:80/map@2x.png",
        "http://[::1]:80/map@2x.png",
        "http://h/a:b@c",
        "http://h:80?to=ann@example.com",
        "see http://h:80 or ask ann@example.com",
        "http://h:${env:PORT}/map@2x.png",
        "db://ann:${env:PASSWORD}@h/x?token=${env:TOKEN}",
        "ssh://git@h:22/repo",
        "http://h/x?max_tokens=5&key=door",
    ],
)
def test_innocent_text_is_left_alone(text):
    assert redact(text) == text


def test_names():
    secret = ["api_key", "apiKey", "X-API-Key", "token", "hf_token", "DB_PASSWORD", "client_secret"]
    innocent = ["key", "max_tokens", "tokenizer", "sort_key", "eos_token", "secret_door", "author"]
    assert [name for name in secret + innocent if is_secret_name(name)] == secret


def test_a_known_secret_is_found_however_it_is_spelt():
    secret = "it's a \\ sécret/42"
    remember(secret)
    spelt = f"{secret} {secret!r} {json.dumps(secret)} {quote(secret, safe='')}"
    assert redact(spelt) == '*** "***" "***" ***'


def test_a_short_secret_spoils_no_longer_word():
    remember("zq7")
    assert redact("zq7 in azq7 and zq77") == "*** in azq7 and zq77"


def test_arguments_that_follow_the_name_of_a_secret_are_starred():
    typed = "--api-key k1 --token=k2 a.password=k3,] --use-token --lr 1 token=${env:T} a_token=0"
    redacted = typed.replace("k1", "***").replace("k2", "***").replace("k3,]", "***")
    assert redact_arguments(typed.split()) == redacted.split()
    assert redact_arguments(["x={token: k4, n: 1"]) == ["x={token: ***, n: 1"]
