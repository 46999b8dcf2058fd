import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import capfilt
from capfilt.io.storage import Location
from capfilt.reviewing import catalog
from capfilt.rules.corrections import Correction
from capfilt.store.corrections import add_corrections, read_corrections
from tests import helpers

ALL = [*(f"{number:04d}" for number in range(60)), '"><u>a', "bare", "broken"]


def keys_where(run, is_found):
    return list(dict.fromkeys(row["key"] for row in helpers.decisions(run) if is_found(row)))


def kept(sample):
    return [row["text"] for row in sample["texts"] if row["kept"]]


def test_pages_go_through_all_samples_both_ways(client):
    def page(**place):
        return [sample["key"] for sample in client.get("samples", **place)["samples"]]

    assert client.keys() == ALL
    assert page() == ALL[:24]
    assert page(shard=2, position=5, backwards="") == ALL[21:45]
    assert page(number=50) == ALL[49:]
    assert page(number=1000) == ALL[-1:]
    assert client.get("count", shard=2, position=5) == {"total": 63, "before": 45}


@pytest.mark.parametrize("order", ["lowest", "highest"])
def test_sorting_goes_by_the_kept_texts_across_shards(client, run, order):
    sign, best = 1 if order == "lowest" else -1, {}
    for row in helpers.decisions(run):
        if row["kept"] and row["margin"] is not None:
            best[row["key"]] = min(best.get(row["key"], 1e9), sign * row["margin"])
    query, wanted = {"score": "margin", "order": order}, [*sorted(best, key=best.get), "broken"]
    assert client.keys(**query) == wanted
    middle = client.get("samples", **query, number=31)["samples"][0]
    assert middle["key"] == wanted[30]
    query |= {name: middle[name] for name in ("rank", "shard", "position")}
    assert client.get("count", **query) == {"total": 63, "before": 30}
    earlier = client.get("samples", **query, backwards="")["samples"]
    assert [sample["key"] for sample in earlier] == wanted[6:30]


def test_the_first_page_reads_only_its_own_shards(client, monkeypatch):
    read, reader = [], catalog.read_table
    monkeypatch.setattr(catalog, "read_table", lambda file: read.append(file.name) or reader(file))
    client.get("samples")
    assert read == ["00000.parquet", "00001.parquet"]


def test_filters_find_the_samples_that_have_such_a_text(client, run):
    capfilt.select(run, threshold=0.5, policy="web")
    reasons = list(client.get("choices")["reason"])
    assert reasons == sorted({row["reason"] for row in helpers.decisions(run)} - {None})
    assert "not sure enough" in client.get("choices")["reason"]["below threshold"]
    for reason in reasons:
        assert client.keys(reason=reason) == keys_where(run, lambda r, w=reason: r["reason"] == w)
    keeping = keys_where(run, lambda row: row["kept"])
    assert 0 < len(keeping) < 60
    assert client.keys(fate="kept") == keeping
    assert client.keys(fate="dropped") == [key for key in ALL if key not in keeping]
    assert client.keys(fate="kept", source="synthetic") == []
    low = keys_where(run, lambda r: r["source"] == "web" and 0.01 <= (r["itm"] or 0) <= 0.6)
    assert client.keys(source="web", least=0.01, most=0.6) == low != []
    assert client.get("count", source="web", least=0.01, most=0.6)["total"] == len(low)
    assert client.keys(score="width", least=41) == client.keys(score="none", least=0) == []
    assert client.ask("samples?least=much").status == 400


def test_a_search_is_for_words_and_not_a_pattern(client, run, markup):
    both = keys_where(
        run, lambda row: row["source"] == "web" and {"red", "dog"} <= {*row["text"].split()}
    )
    assert client.keys(search="DOG red", source="web") == both != []
    assert client.keys(search="0042") == ["0042"]
    assert client.keys(search=client.samples()[7]["checksum"]) == ["0007"]
    assert client.keys(search=markup) == client.keys(search="%") == ['"><u>a']
    assert client.keys(search=".*") == client.keys(search="' OR 1=1 --") == []


def test_further_columns_are_shown_searched_and_filtered(client, run):
    first = client.samples()[0]
    table = pq.read_table(path := run / "decisions/00001.parquet")
    further = {
        "original": ["Stock Photo", *[None] * (len(table) - 1)],
        "watermark": [float(position) for position in table["position"].to_pylist()],
        "broken": [float("nan")] * len(table),
        "matched_shard": ["00.tar"] * len(table),
        "matched_checksum": [first["checksum"]] * len(table),
    }
    for name, values in further.items():
        table = table.append_column(name, pa.array(values))
    pq.write_table(table, path)
    (sample,) = client.samples(search="stock", rejected="on")
    assert sample["key"] == "0020"
    assert [one[:2] for one in sample["details"]] == [["watermark", 0], ["matched_shard", "00.tar"]]
    assert sample["texts"][0]["pieces"][0] == ["Stock Photo", True]
    assert client.picture(sample["matched"]).body == client.picture(first).body
    assert "watermark" in client.get("choices")["score"]
    assert client.keys(score="watermark", least=18) == ["0038", "0039"]


def test_corrections_show_at_once_and_reach_the_output(client, run):
    first, second, third, *_ = client.samples()
    assert client.get("count", fate="kept")["total"] == 62
    assert kept(client.correct(first, "drop")) == []
    web, caption = kept(second)
    edited = client.correct(second, "edit", text="un chien à l'ombre", replaces=web)
    assert kept(edited) == [caption, "un chien à l'ombre"]
    other = next(r["text"] for r in third["texts"] if r["text"] not in kept(third))
    assert kept(client.correct(third, "choose", text=other)) == [kept(third)[0], other]
    assert client.get("count", fate="kept")["total"] == 61
    assert client.keys(fate="corrected") == ALL[:3]
    assert client.keys(fate="uncorrected") == ALL[3:]
    assert client.keys(search="OMBRE") == client.keys(source="edited") == ["0001"]
    assert client.get("state")["corrected"] == 3

    shown = [(sample["key"], text) for sample in client.samples() for text in kept(sample)]
    capfilt.export(run)
    written = helpers.tar_samples(run / "webdataset")
    # In the output, an edit stands where the text that it replaced stood.
    expected = [("0001", "un chien à l'ombre"), ("0001", caption), *shown[2:]]
    assert [(own["json"]["key"], own["txt"].decode()) for own in written] == expected


def test_undo_goes_back_one_step_at_a_time_even_after_a_selection(client, run):
    sample = client.samples()[0]
    steps = [sample, client.correct(sample, "write", text="mine"), client.correct(sample, "drop")]
    assert client.correct(sample, "undo") == sample
    capfilt.select(run)
    for before in reversed(steps):
        client.undo()
        assert client.samples()[0] == before
        capfilt.select(run)
    assert "no change named" in client.ask("undo", {"change": "none"}).json["error"]
    assert client.get("state")["corrected"] == 0


def test_undo_leaves_what_has_come_from_elsewhere_since(client, run):
    sample = client.samples()[0]
    client.correct(sample, "keep")
    add_corrections(Location.of(run), [Correction(sample["checksum"], "write", "from the folder")])
    client.undo()
    assert kept(client.samples()[0]) == ["from the folder"]
    lines = read_corrections(Location.of(run)).of(sample["checksum"])
    assert [line.action for line in lines] == ["write"]


def test_it_follows_a_new_selection_and_another_review(client, serve, run):
    before = client.get("state")["version"]
    assert client.keys(fate="kept", source="synthetic")
    capfilt.select(run, policy="web")
    assert client.get("state")["version"] != before
    assert client.keys(fate="kept", source="synthetic") == []
    assert client.keys(fate="corrected") == []
    serve(run).correct(client.samples()[30], "drop")
    assert client.keys(fate="corrected") == ["0030"]


@pytest.mark.parametrize(
    ("key", "said", "message"),
    [
        ("0000", {"action": "write", "text": " "}, "not empty"),
        ("0000", {"action": "burn"}, "must be one of"),
        ("0000", {"action": "write", "text": 3}, "needs text"),
        ("0000", {"action": "write", "text": "\ud800"}, "surrogates"),
        ("0000", {"action": "drop", "checksum": "0" * 32}, "no longer in the run"),
        ("0000", {"action": "drop", "position": 10**30}, "no longer in the run"),
        ("0000", {"action": "drop", "shard": 9}, "no longer in the run"),
        ("broken", {"action": "keep"}, "can't be used: unreadable image"),
    ],
)
def test_a_wrong_correction_is_refused(client, run, key, said, message):
    answer = client.ask("correct", client.samples(search=key)[0] | said)
    assert 400 <= answer.status < 500
    assert message in answer.json["error"]
    assert not (run / "corrections.jsonl").exists()


def test_a_file_that_was_spoilt_by_hand_is_named_until_it_is_mended(client, run):
    client.correct(client.samples()[0], "drop")
    whole = (file := run / "corrections.jsonl").read_bytes()
    file.write_bytes(whole + b"{oops\n")
    assert "corrections.jsonl, line 3" in client.ask("samples").json["error"]
    file.write_bytes(whole)
    assert client.keys(fate="corrected") == ["0000"]
