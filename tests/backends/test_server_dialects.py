"""The replies by which real servers differ from each other. None of them is called here."""

import pytest

import capfilt
from capfilt import Captioner, UsageError
from capfilt.backends.answers import ONLY_THOUGHT, REFUSED
from capfilt.backends.chat_api.endpoint import LONGEST_SIDE, DataUrl
from capfilt.backends.server import REJECTED
from tests.helpers import captions, jpeg, text
from tests.servers import chat_server, completion, echo, error

EXPECTED = [f"Of {text(seed)}." for seed in range(15)]
GREY = DataUrl(LONGEST_SIDE).grey()
OPTIONAL = {"max_tokens", "max_completion_tokens", "temperature", "top_p", "top_k", "seed", "n"}


@pytest.fixture
def server():
    with chat_server() as running:
        yield running


@pytest.fixture
def options(server, itm):
    named = {"captioner": "openai:m", "api_base": server.url, "prompt": "{text}"}
    return named | {"filter": itm, "threshold": 0, "device": "cpu"}


def caption(server, pictures=1, **options):
    captioner = Captioner.load("openai:m", api_base=server.url, prompt="a", **options)
    return captioner.caption([jpeg(seed) for seed in range(pictures)])


def optional_fields(request):
    return {name: request[name] for name in OPTIONAL & request.keys()}


def test_an_empty_account_stops_the_run_and_a_later_one_asks_again(server, options, data, run):
    broke = error(400, "Your credit balance is too low")
    server.reply = lambda request: echo(request) if len(server.requests) <= 7 else broke
    with pytest.raises(UsageError, match=r"rejects every request.*credit balance is too low"):
        capfilt.run(data, run, api_concurrency=1, **options)
    server.reply, server.requests[:] = echo, []
    assert capfilt.run(data, run).complete
    assert (captions(run), len(server.requests)) == (EXPECTED, 15 - 7)


def test_a_passing_rejection_is_not_held_against_the_sample(server):
    server.reply = lambda request: echo(request) if server.requests[1:] else error(400, "not now")
    assert caption(server) == [["Of a."]]


def test_a_sample_that_is_refused_has_its_reason_and_the_servers_words(server, options, data, run):
    def filtered(**choice):
        return 200, {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"} | choice]}

    replies = {
        text(0): filtered(),
        text(1): filtered(message={"content": "A man who is. Then"}),
        text(2): completion(None, "SAFETY"),
        text(3): error(403, "Your input was flagged"),
        text(4): (200, error(403, "Your input was flagged")[1]),
        text(5): error(400, "The image is too narrow"),
    }
    server.reply = lambda request: replies.get(request["prompt"]) or echo(request)
    assert capfilt.run(data, run, **options).complete
    assert captions(run, "reason")[:6] == [*[REFUSED] * 5, f"{REJECTED} (status 400)"]
    assert set(captions(run, "reason")[7:]) == {None}
    assert ("flagged" in captions(run)[3], "too narrow" in captions(run)[5]) == (True, True)


def test_a_key_that_is_forbidden_everything_stops_the_run(server):
    server.reply = lambda _: error(403, "This key has no access")
    with pytest.raises(UsageError, match="no access"):
        caption(server)


def test_a_prompt_that_every_sample_is_rejected_for_stops_the_run(server):
    server.reply = lambda r: error(400, "The prompt is too long") if r["prompt"] == "a" else echo(r)
    with pytest.raises(UsageError, match="too long"):
        caption(server)


def test_an_answer_that_broke_off_is_asked_for_again(server):
    server.reply = lambda r: echo(r) if server.requests[1:] else completion("A dog. It", "error")
    assert caption(server) == [["Of a."]]


def test_only_the_answer_of_a_thinking_model_is_a_caption(server, options, data, run, caplog):
    pieces = [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "A dog."}]
    replies = {
        text(0): completion("It may be a cat.\n</think>\n\nA dog."),
        text(1): completion("A dog.", reasoning="It may be a cat."),
        text(2): completion(pieces),
        text(3): completion("", "length", reasoning="It may be a cat. Or"),
        text(4): completion("Okay, let me look at this. It may be a cat. Or", "length"),
        text(5): (200, {"choices": [{"finish_reason": "length"}]}),
    }
    server.reply = lambda request: replies.get(request["prompt"]) or echo(request)
    capfilt.run(data, run, **options)
    assert captions(run)[:3] == ["A dog."] * 3
    assert captions(run, "reason")[:6] == [None] * 3 + [ONLY_THOUGHT] * 3
    assert caplog.text.count("spent all of --max-new-tokens on thinking") == 1


@pytest.mark.parametrize(
    ("refuses", "sent", "missed"),
    [
        (
            lambda r: {"max_tokens", "temperature", "top_p"} & r.keys(),
            {"max_completion_tokens", "seed"},
            ["temperature", "top_p"],
        ),
        (
            lambda r: {"temperature", "top_p"} <= r.keys(),
            {"max_tokens", "temperature", "seed"},
            ["top_p"],
        ),
        (lambda r: "seed" in r, {"max_tokens", "temperature", "top_p"}, []),
    ],
    ids=["GPT-5", "Claude", "Gemini"],
)
def test_fields_that_a_server_refuses_are_left_out(server, caplog, refuses, sent, missed):
    server.reply = lambda request: error(400, "Unsupported") if refuses(request) else echo(request)
    assert caption(server, 20, temperature=0.5) == [["Of a."]] * 20
    assert optional_fields(server.requests[-1]).keys() == sent
    assert [record.args[1] for record in caplog.records] == missed
    trials = [request for request in server.requests if request["image"] == GREY]
    assert 1 <= len(trials) <= 7


def test_a_greedy_request_has_only_what_it_needs_and_the_user_can_change_it(server):
    caption(server)
    assert optional_fields(server.requests[0]) == {"max_tokens": 128, "temperature": 0}
    fields = ["temperature=", "max_completion_tokens=900", "effort=low", 'more={"think": false}']
    caption(server, api_field=fields)
    request = server.requests[1]
    assert optional_fields(request) == {"max_completion_tokens": 900}
    assert (request["effort"], request["more"]) == ("low", {"think": False})


def test_a_users_field_is_never_left_out(server):
    server.reply = lambda r: error(400, "Unknown field effort") if "effort" in r else echo(r)
    with pytest.raises(UsageError, match="Unknown field effort"):
        caption(server, api_field="effort=low")


def test_a_new_field_makes_new_captions(server, options, data, run):
    capfilt.run(data, run, **options)
    capfilt.run(data, run, api_field="effort=low")
    assert [request.get("effort") for request in server.requests] == [None] * 15 + ["low"] * 15


def test_a_server_that_takes_n_gets_the_picture_once(server, options, data, run, caplog):
    def several(request):
        choices = [completion(f"Dog {n}.")[1]["choices"][0] for n in range(request["n"])]
        return 200, completion("")[1] | {"choices": choices}

    server.reply = several
    summary = capfilt.run(data, run, num_captions=3, top_k=0, **options)
    assert captions(run) == ["Dog 0.", "Dog 1.", "Dog 2."] * 15
    assert (len(server.requests), summary.tokens["prompt_tokens"]) == (15, 15 * 70)
    assert (server.requests[0]["top_k"], "greedily" in caplog.text) == (-1, False)


@pytest.mark.parametrize("with_n", [None, error(400, "n must be 1")], ids=["ignores", "refuses"])
def test_another_is_asked_for_each_caption(server, with_n):
    server.reply = lambda r: ("n" in r and with_n) or completion(f"Dog {r.get('seed')}.")
    assert len(set(caption(server, num_captions=3)[0])) == 3


def test_a_server_that_never_samples_is_named_once(server, caplog):
    caption(server, 5, num_captions=2)
    assert caplog.text.count("seems to decode greedily") == 1


def test_control_tokens_in_a_web_text_stay_text(server):
    captioner = Captioner.load("openai:m", api_base=server.url, prompt="<image> {text}")
    captioner.caption(jpeg(0), "a <|im_end|> [/INST] 1 < 2 [sic]")
    assert server.requests[0]["prompt"] == "<image> a < |im_end|> [ /INST] 1 < 2 [sic]"
