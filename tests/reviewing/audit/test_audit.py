"""From the page's marks to the summary, the terminal, the report and the card."""

import html
import json
from dataclasses import asdict

import pytest

import capfilt
from tests import helpers

EARLIER = "This output has changed since its audit"


def is_right(pair):
    return pair["position"] != 2 or pair["text"] == "mended"


def mark(client, state, number, right):
    was = state["pairs"][number]["right"]
    said = {"sample": state["sample"], "number": number, "right": right, "was": was}
    return client.ask("audit/mark", said)


def audit(client, count=99, judge=is_right):
    """Mark so many pairs, or all that are left, and return how many that was."""
    state = client.get("audit")
    for given in range(count):
        if state["turn"] == state["size"]:
            return given
        state = mark(client, state, state["turn"], judge(state["pairs"][state["turn"]])).json
    return count


def mend(run, rows):
    with (run / "corrections.jsonl").open("a") as file:
        for row in rows:
            print(
                json.dumps({"checksum": row["checksum"], "action": "write", "text": "mended"}),
                file=file,
            )


def wrong_pairs(run):
    return [row for row in helpers.decisions(run) if row["kept"] and not is_right(row)]


def stated(run, cli):
    """Export, and return the one statement that the terminal, the card and the report all make."""
    terminal = cli("export", run).out
    statement = capfilt.select(run).audit_statement
    report = html.unescape((run / "report.html").read_text("utf-8"))
    for place in terminal, (run / "webdataset/README.md").read_text(), report:
        assert statement in place
    return statement


def test_marks_alone_rewrite_the_card_the_summary_and_the_report(client, run, cli):
    before = helpers.results(run)
    assert b"error" not in before["summary.json"] + before["webdataset/README.md"]
    client.get("audit")
    assert helpers.results(run) == before
    audit(client, 10)
    state, statement = client.get("audit"), stated(run, cli)
    measured = json.loads((run / "summary.json").read_text())["error_rate"]
    assert (measured, statement) == (state["measured"], state["statement"])
    sample = state["pairs"][: measured["sampled"]]
    assert measured["rate"] == sum(not is_right(pair) for pair in sample) / len(sample)
    figure = "{rate:.1%} (95% interval: {low:.1%} to {high:.1%})".format(**measured)
    assert f"{figure} of this output's 24 pairs (version {state['sample']}," in statement
    changed = {name for name, data in helpers.results(run).items() if before.get(name) != data}
    assert changed == {"audit.json", "summary.json", "report.html", "webdataset/README.md"}
    assert capfilt.verify(run).ok
    (run / "audit.json").unlink()
    capfilt.export(run)
    assert helpers.results(run) == before


def test_fixing_wrong_pairs_never_raises_the_rate(client, run, cli):
    assert audit(client) == 23  # One mark does for both copies.
    first = capfilt.select(run).error_rate
    assert first.low == first.rate == first.high == 3 / 24
    mend(run, wrong_pairs(run)[:2])
    statement = stated(run, cli)
    assert statement.startswith(EARLIER)
    assert f"the earlier one: 12.5% of 24 pairs (version {first.version}," in statement
    summary = json.loads((run / "summary.json").read_text())
    assert ("error_rate" in summary, summary["earlier_error_rate"]) == (False, asdict(first))

    client.post("audit/draw")
    assert stated(run, cli) == statement
    assert audit(client) == 2  # Only the new texts need a mark.
    assert stated(run, cli).startswith("Wrong pairs: 4.2% of this output's 24 pairs")


@pytest.mark.parametrize(
    "change",
    [
        lambda run: capfilt.select(run, threshold=0.5),
        lambda run: capfilt.select(run, policy="both"),
        lambda run: capfilt.select(run, drop_duplicates=True),
        lambda run: mend(run, wrong_pairs(run)),
    ],
    ids=["stricter", "looser", "duplicates", "corrected"],
)
def test_a_sample_stays_that_of_its_version_whatever_the_output_becomes(client, run, cli, change):
    audit(client, 5)
    before = client.get("audit")
    change(run)
    assert stated(run, cli).startswith(EARLIER)
    after = client.get("audit")
    assert (after["pairs"], after["measured"]) == (before["pairs"], before["measured"])
    assert not after["is_current"]
    audit(client)
    assert capfilt.select(run).earlier_error_rate.rate == 3 / 24


def test_an_output_that_comes_back_has_its_figure_and_its_sample_again(client, run):
    audit(client, 5)
    before, measured = client.get("audit"), capfilt.select(run).error_rate
    assert capfilt.select(run, min_side=2).error_rate == measured
    capfilt.select(run, policy="both")
    client.post("audit/draw")
    audit(client, 5)
    assert capfilt.select(run, policy="web").error_rate == measured
    assert client.post("audit/draw")["measured"] == before["measured"]


def test_a_mark_can_be_changed_after_a_restart(client, serve, run):
    audit(client, 5, lambda _: True)
    again = serve(run)
    state = again.get("audit")
    assert state == client.get("audit")
    assert not {"source", "itm"} & state["pairs"][0].keys()
    changed = mark(again, state, 1, False).json
    assert (changed["turn"], changed["pairs"][1]["right"]) == (state["turn"], False)
    assert capfilt.select(run).error_rate.sampled_wrong > 0


def test_a_mark_lands_only_where_the_page_showed_it(client, run):
    state = client.get("audit")
    assert mark(client, state, 2, True).status == 409
    assert [mark(client, state, 0, right).status for right in (True, True, False)] == [
        200,
        200,
        409,
    ]
    assert capfilt.select(run, policy="both").earlier_error_rate.sampled == 1
    client.post("audit/draw")
    assert mark(client, state, 0, True).status == 409


def test_a_skipped_pair_may_be_either(client, run):
    audit(client, judge=lambda pair: None if pair["position"] == 0 else is_right(pair))
    summary = capfilt.select(run)
    measured = summary.error_rate
    assert (measured.low, measured.rate, measured.high) == (3 / 24, 3 / 21, 6 / 24)
    assert summary.audit_statement.endswith("all 24, with 3 marked wrong and 3 skipped.")


def test_an_empty_output_has_nothing_to_mark(client, run):
    capfilt.select(run, min_side=999)
    assert (client.get("audit")["size"], client.post("audit/draw")["measured"]) == (0, None)
    assert capfilt.select(run).audit_statement == ""


def test_a_damaged_file_holds_back_only_the_figure(client, run, cli):
    audit(client, 3)
    helpers.cut(run / "audit.json")
    outcome = cli("export", run)
    assert outcome.status == 0
    assert "audit.json is damaged" in outcome.err
