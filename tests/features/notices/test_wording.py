import json
import re
import unicodedata
from types import SimpleNamespace

import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st

from caulk.features.notices import sending
from caulk.features.notices.logic import wording
from caulk.features.notices.settings import Receiver

ACTIVE = re.compile(r"[@<>\[\]/\\:.#~&*`|!{}%\n\u3002]")
HOSTILE = (
    *("<!channel>", "<@U1>", "@everyone", "<@&1>", "<at>bob</at>", "~town", "#general", "\uff20all", "&lt;!here&gt;"),
    *("[x](https://evil.example)", "<https://evil.example|x>", '<a href="//evil.example">x</a>'),
    *("www.evil.example", "evil\uff0eexample", "bob@evil.example"),
)


@given(st.text(st.characters() | st.sampled_from("@<.\uff20\uff0e\u2488\u3002\u2100")))
def test_no_text_keeps_a_sign_that_a_chat_acts_on_even_once_normalized(text):
    shown = wording.inert(text)
    assert not ACTIVE.search(unicodedata.normalize("NFKC", shown.removesuffix("\u2026")))
    assert len(shown) <= 64


def test_ordinary_names_stay_legible():
    assert [*map(wording.inert, ("train-x7k2p", "fit(3:lr=0.1)", "\u8a13\u7df4_2"))] == [
        "train-x7k2p",
        "fit(3 lr=0\u00b71)",
        "\u8a13\u7df4_2",
    ]


@given(st.lists(st.tuples(st.sampled_from("ABCDEFG"), st.integers(1, 230)), min_size=2, max_size=60))
def test_a_collapsed_message_is_short_and_accounts_for_every_notice(items):
    title, body = wording.collapsed([wording.Notice("failed", cause * 64, "t" * size, "") for cause, size in items])
    more = re.search(r"^And (\d+) more", body, re.MULTILINE)
    assert len(re.findall("^t+$", body, re.MULTILINE)) + (int(more[1]) if more else 0) == len(items)
    assert title.startswith(f"{len(items)} ")
    assert len(body) <= wording.MOST_CHARACTERS


@pytest.mark.parametrize(
    "address",
    [
        "slack://T000/B000/XXXX",
        "slack://T000/B000/XXXX?blocks=yes",
        "discord://1234567890/abcdefghijkl",
        "discord://1234567890/abcdefghijkl?format=markdown",
        "workflows://teams.invalid:443/abc123/signature",
        "mmost://chat.invalid/token",
        "json://hook.invalid/?format=html",
        "json://hook.invalid/?format=markdown",
    ],
)
def test_what_apprise_would_post_has_no_mention_or_link_of_a_tasks(address, tmp_path, monkeypatch):
    posted = []

    def record(_session, request, **_):
        posted.append(json.dumps(json.loads(request.body), ensure_ascii=False))
        return SimpleNamespace(status_code=200, content=b"ok", text="ok", headers={})

    monkeypatch.setattr(requests.Session, "send", record)
    (tmp_path / "url").write_text(address)
    receiver = Receiver(name="a", url_file=str(tmp_path / "url"), namespaces="*")
    sending.send(receiver, wording.inert(HOSTILE[0]), "\n".join(map(wording.inert, HOSTILE)))
    (body,) = posted
    assert "everyone" in body
    assert not re.search(r"@|<(?!br/>)|~|#general|\]\(|evil\\*\.|mention|github", body)
