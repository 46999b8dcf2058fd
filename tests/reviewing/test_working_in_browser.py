"""A day's work in the review page, on several tars with copies of pictures among them."""

import pytest
from selenium.webdriver import ActionChains
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.ui import Select

import capfilt
from tests.chromium import Page
from tests.reviewing import zoo
from tests.reviewing.using import do, search, settle, start_typing, type_text, typed

pytestmark = pytest.mark.browser

CAPTION = zoo.CANDIDATES[-1]


def visit(page, url):
    page.browser.get(url)
    page.expect("#count", " of ")
    settle(page)
    return page


@pytest.fixture
def url(serve, pets):
    return serve(pets).url


@pytest.fixture
def opened(page, url):
    yield visit(page, url)
    assert [error for error in page.errors() if "409 (CONFLICT)" not in error] == []


def kept(page):
    return page.texts("#kept .text")


def click(page, selector):
    page.click(selector)
    settle(page)


def choose(page, name, value):
    Select(page.find(f"[name={name}]")[0]).select_by_value(value)
    settle(page)


def test_replacing_in_all_that_a_search_finds_has_a_preview_and_one_undo(opened, pets):
    before = zoo.written(pets)
    choose(opened, "within_words", "on")
    search(opened, "cat")
    opened.expect("#count", "of 20")
    choose(opened, "within_words", "")
    opened.expect("#count", "of 9")
    do(opened, "a", "x", "m")
    do(opened, "cat", Keys.TAB, "lion", Keys.ENTER)
    opened.expect("#outcome", "corrects 8 of 8 pictures")
    assert opened.texts("#examples del, #examples ins") == ["cat,", "lion,"] * 8
    assert not (pets / "corrections.jsonl").exists()
    do(opened, Keys.ENTER)
    assert opened.texts("figcaption")[:2] == ["my cat, photo 0", "my lion, photo 6"]
    assert str(zoo.written(pets)).count("lion") == 8
    do(opened, "u")
    assert opened.texts("figcaption")[1] == "my cat, photo 6"
    assert zoo.written(pets) == before


def test_pictures_ticked_on_two_pages_are_tagged_and_dropped_without_their_copies(opened, pets):
    before = zoo.written(pets)
    opened.click("figure:nth-child(2) .tick")
    shift_click = ActionChains(opened.browser).key_down(Keys.SHIFT).click(opened.find("figure")[2])
    shift_click.key_up(Keys.SHIFT).perform()
    do(opened, "n", "x")
    click(opened, "#many")
    choose(opened, "action", "add_tag")
    opened.find("[name=text]")[0].send_keys("best", Keys.ENTER)
    click(opened, "#apply")
    tagged = {key: [f"{text}, best" for text in before[key]] for key in ("01", "02", "24")}
    assert zoo.written(pets) == before | tagged

    search(opened, "best")
    do(opened, "a", "d")
    opened.expect("#outcome", "corrects 3 of 3")
    do(opened, Keys.ENTER)
    assert zoo.written(pets).keys() == before.keys() - tagged.keys()


def test_sorting_goes_on_across_pages_and_outlasts_a_reload(opened):
    choose(opened, "source", "web")
    choose(opened, "order", "highest")
    scores = opened.texts(".score")
    do(opened, "n")
    opened.browser.refresh()
    opened.expect("#count", "to 33 of 33")
    scores += opened.texts(".score")
    assert scores == sorted(scores, reverse=True)
    assert (len(scores), scores[0], scores[-1]) == (32, "0.70", "0.56")


def test_a_half_typed_text_outlasts_clicks_and_a_reload(opened, pets):
    start_typing(opened, "e", "half a")
    click(opened, "figure:nth-child(5) .picture")
    assert typed(opened) is None
    opened.browser.refresh()
    opened.expect("#about", "04")
    click(opened, "#to-draft")
    assert typed(opened) == "half a"
    opened.browser.refresh()
    opened.until(lambda: opened.find("#wording:focus"))
    do(opened, " text", Keys.ENTER)
    assert zoo.written(pets)["00"] == ["half a text", CAPTION]
    assert (typed(opened), opened.texts("#to-draft")) == (None, [])


def test_a_second_tab_overwrites_nothing_and_undoes_only_its_own(opened, url, pets):
    start_typing(opened, "e", "the first's")
    second = visit(Page(opened.browser), url)
    second.find("#wording")[0].send_keys(Keys.CONTROL, "a", Keys.NULL, "the second's", Keys.ENTER)
    second.expect("#kept", "the second's")
    opened.bring_to_front()
    opened.find("#wording")[0].send_keys(Keys.ENTER)
    opened.expect("#status.failed", "changed elsewhere")
    assert (kept(opened), typed(opened)) == ([CAPTION, "the second's"], "the first's")
    do(opened, Keys.ESCAPE, "u")
    opened.expect("#status.failed", "nothing to undo")
    do(opened, Keys.RIGHT, "d")
    second.bring_to_front()
    do(second, "u")
    written = zoo.written(pets)
    assert (written["00"], "01" in written) == ([zoo.web_text(0), CAPTION], False)


def test_after_a_restart_the_page_says_how_to_get_back_to_the_work(page, pets):
    with capfilt.review(pets, port=0) as first:
        do(visit(page, first.url), "d")
        start_typing(page, "w", "not yet saved")
    with capfilt.review(pets, port=first.port) as second:
        page.browser.execute_script("dispatchEvent(new Event('focus'))")
        page.expect("#trouble", "new address")
        page.browser.refresh()
        page.expect("body", "Copy the whole address from the terminal")
        visit(page, second.url)
        assert (page.texts(".key"), typed(page)) == (["01"], "not yet saved")
        do(page, Keys.ENTER, "u", "u")
        assert (page.texts(".key"), kept(page)) == (["00"], [zoo.web_text(0), CAPTION])


def test_after_an_undo_space_acts_on_the_same_text(opened):
    do(opened, Keys.DOWN, " ", Keys.RIGHT, "u", " ")
    assert (opened.texts(".key"), kept(opened)) == (["00"], [zoo.web_text(0)])


@pytest.mark.parametrize(("button", "left"), [("#drop", []), ("#kept .toggle", [CAPTION])])
def test_a_double_click_acts_once(opened, pets, button, left):
    opened.double_click(button, after_each=lambda: settle(opened))
    assert (opened.texts(".key"), kept(opened)) == (["00"], left)
    assert len((pets / "corrections.jsonl").read_text().splitlines()) == 2


def test_one_text_is_kept_alone_and_a_written_one_stays_listed(opened):
    click(opened, "#drop")
    click(opened, "#rejected li:last-child .toggle")
    assert kept(opened) == [CAPTION]
    type_text(opened, "w", "mine")
    do(opened, " ")
    assert (kept(opened), opened.texts("#rejected .text")[-1]) == ([], "mine")
    do(opened, " ")
    assert kept(opened) == ["mine"]


def test_kept_texts_come_first_and_the_others_are_explained(opened):
    do(opened, *[Keys.RIGHT] * 3)
    assert opened.texts("#sample .text") == [CAPTION, "a wrong zebra"]
    box = opened.find("#kept")[0].rect
    assert box["y"] + box["height"] < opened.find("#browse footer")[0].rect["y"]
    opened.expect("#rejected", "The filter is not sure enough")
    do(opened, "c")
    assert opened.texts("#folded .text") == zoo.CANDIDATES[:2]
    click(opened, "#legend summary")
    opened.expect("#legend", "How likely the filter finds it")

    search(opened, "zebra")
    opened.expect("#grid", "No sample matches")
    click(opened, "[name=rejected]")
    opened.expect(".found", "Rejected: a wrong zebra")
    assert opened.texts("figcaption") == [CAPTION]


def test_what_was_removed_is_struck_through_and_a_template_is_filled(page, url, pets):
    capfilt.export(pets, template="{trigger}, {caption}, {text}", trigger="sks")
    search(visit(page, url), "linked")
    assert page.texts("#kept del") == ["https://example.com/b", zoo.SENTENCES[1]]
    assert page.texts("#written .text") == page.texts("figcaption") == zoo.written(pets)["linked"]
