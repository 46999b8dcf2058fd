"""Steps that a person takes in the review page."""

from selenium.webdriver.common.keys import Keys


def settle(page):
    """Wait until the page has done all that it was told to do."""
    page.browser.execute_async_script(
        "import(new URL('page/common.js', location))"
        ".then((page) => page.inTurn(() => {})).then(arguments[0])"
    )


def do(page, *keys):
    page.press(*keys)
    settle(page)


def start_typing(page, key, text):
    do(page, key)
    page.find("#wording")[0].send_keys(Keys.CONTROL, "a", Keys.NULL, text)


def type_text(page, key, text):
    start_typing(page, key, text)
    do(page, Keys.ENTER)


def typed(page):
    """What the editor holds, if it is open."""
    (field,) = page.find("#wording")
    return field.get_attribute("value") if field.is_displayed() else None


def search(page, words):
    do(page, "/")
    do(page, words, Keys.ENTER)
