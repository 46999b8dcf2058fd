# ruff: noqa: RUF001  Look-alike characters are what is tested.
import pytest

from capfilt.readers.cleaning.text import cleaned

MENDED = {
    "Fish &amp; chips": "Fish & chips",
    "Fish &amp;amp; chips at Joe&amp;#39;s": "Fish & chips at Joe's",
    "Caf&eacute;&nbsp;in &quot;Paris&#x22;": 'Café in "Paris"',
    "Salt &amp pepper": "Salt & pepper",
    "3 &lt; 5": "3 < 5",
    "A cafÃ© in ZÃ¼rich": "A café in Zürich",
    "A cafÃƒÂ©": "A café",
    "caf&Atilde;&copy; au lait": "café au lait",
    "The dogâ€™s ball": "The dog’s ball",
    "Кошка на окне".encode().decode("latin-1"): "Кошка на окне",
    "\ufeffA dog\x00": "A dog",
    "<p>A <b>red</b> bus</p>": "A red bus",
    "A bus<br/>in the rain<BR>at night": "A bus in the rain at night",
    "H<sub>2</sub>O": "H2O",
    '<a href="https://example.com/a?b=1&c=2" rel=nofollow>A bus</a>': "A bus",
    "&lt;i&gt;Canis lupus&lt;/i&gt; in snow": "Canis lupus in snow",
    "<style>p {color: red}</style>A bus<script>go(1<2)</script><!-- ad -->": "A bus",
    '<o:p>A bus</o:p> <a href="http://exam': "A bus",
    "<![CDATA[A bus]]>": "A bus",
    "[b]A bus[/b] in [url=http://example.com]Leeds[/url]": "A bus in Leeds",
    "A **red** [bus](https://example.com/bus)": "A red bus",
    "A dog https://example.com/dog.jpg?size=2&x=1": "A dog",
    "A dog (http://example.com/a_(b)) on a beach": "A dog on a beach",
    "A dog. Source: www.example.photography": "A dog.",
    "A dog, see https://example.com. It runs.": "A dog. It runs.",
    "A dog pic.twitter.com/aB3xY": "A dog",
    "A dog bit.ly/3xYz": "A dog",
    "A dog example.co.uk": "A dog",
    "Red shoes | Example.com": "Red shoes",
    "Example.com: Red shoes": "Red shoes",
    "A dog https://example.com/" + "a1/" * 200 + " asleep": "A dog asleep",
    "猫の写真https://example.com/a": "猫の写真",
    "A sofa <jo.doe+ads@example.com>": "A sofa",
    "A sofa. Email jo@example.org or call (415) 555-2671": "A sofa.",
    "A royal visit https://example.com": "A royal visit",
    "A red phone https://example.com": "A red phone",
    "A sofa +44 20 7946 0958": "A sofa",
    "A sofa, +1 (555) 123-4567, in green": "A sofa, in green",
    "A sofa call 555-123-4567 24 hours a day": "A sofa 24 hours a day",
    "A sofa 1-800-555-0199": "A sofa",
    "A sofa 415.555.2671": "A sofa",
    "A sofa 020 7946 0958": "A sofa",
    "Un canapé 01 42 68 53 00": "Un canapé",
    "A sofa. Tel: 2345 6789": "A sofa.",
    "Диван, тел. 8 (495) 123-45-67": "Диван",
    "A dog stock photo": "A dog",
    "Stock photo of a dog": "a dog",
    "Stock Photo - A dog": "A dog",
    "A dog Stock Photo - Alamy": "A dog",
    "Bread, gluten free Stock Photo - Alamy": "Bread, gluten free",
    "A dog - Free Stock Photo": "A dog",
    "A dog - Royalty Free Stock Image": "A dog",
    "A Dog Stock Photo, Picture And Royalty Free Image. Image 12345678.": "A Dog",
    "A Dog Royalty Free Cliparts, Vectors, And Stock Illustration. Image 1234567.": "A Dog",
    "A Dog Stock Photo - Download Image Now - Beach, Pets - iStock": "A Dog",
    "Dog Stock Photos, Pictures & Royalty-Free Images": "Dog",
    "A Dog Stock Vector (Royalty Free) 123456789 | Shutterstock": "A Dog",
    "A Dog Stock Photo (Edit Now)": "A Dog",
    "A dog stock image. Image of beach, pet - 12345678": "A dog",
    "A dog — Stock Photo © anna.k #12345678": "A dog",
    "A Dog High-Res Stock Photo - Getty Images": "A Dog",
    "A dog runs. (Photo by Jo Doe/AFP via Getty Images)": "A dog runs.",
    "A dog - Image ID: 2B3K9XF": "A dog",
    "Download this stock image: A dog - 2B3K9XF from Alamy's library of millions.": "A dog",
    "stock vector a dog on a beach": "a dog on a beach",
    "A dog - Shutterstock ID 123456": "A dog",
    "A dog. Copyright 2019 Jo Doe. All rights reserved.": "A dog.",
    "A dog from example.com on a beach": "A dog on a beach",
    "A sofa, visit www.example.com for more": "A sofa",
    "Premium Photo | A dog": "A dog",
    "A dog (click to enlarge)": "A dog",
    "Собака — стоковое фото": "Собака",
    "Ein Hund Stockfoto": "Ein Hund",
    "A dog\nhttps://example.com\non a beach": "A dog\non a beach",
}
NOTHING_LEFT = [
    *("https://example.com/a.jpg", "<br/>", "&nbsp;", "Stock Photo - 12345678", "jo@example.com"),
    *("Call +1 415 555 2671!", "Royalty-free stock photo | Shutterstock", "(www.example.com)"),
]
GOOD = [
    *(
        "3 < 5",
        "I <3 my dog",
        "a<b and c>d",
        "x<y",
        "3 < 5 and 7 > 2",
        "<PERSON> on a <lora:ink:0.8>",
    ),
    *("AT&T", "R&D; cut&copy", "B&B, Q&A", "Figure [b]", "f**k this s**t", "((sharp)), [[dull]]"),
    *(
        "1914-1918",
        "1914 - 1918, 1939-1945",
        "2019-05-06 12:30:45",
        "05.06.2019 1200",
        "01-02-2020",
    ),
    *("1920x1080", "1920 x 1080 2560 x 1440", "$1,299.99", "€ 1 299 000 000", "+1 000 000 views"),
    *("Boeing 737-800", "Nokia phone 3310 2017", "Roll call 1914-1918", "Part no. 234-567-8901"),
    *("ISBN 978-0-306-40615-7", "0-306-40615-2", "555-123-4567B", "Bosch 0 280 158 117"),
    *("+40.7128 -74.0060", "192.168.100.1", "IMG_20190506_123045.jpg", "sizes 100 200 3000"),
    *(
        "Node.js",
        "ASP.NET",
        "main.py",
        "Socket.io",
        "Will.i.am",
        "A dog.It runs",
        "St.Louis",
        "B.Sc",
    ),
    *(
        "The offices of Amazon.com in Seattle",
        "@nasa #moon",
        "2@3.50",
        "and/or 5 km/h",
        "U.S./U.K.",
    ),
    *(
        "a stock of wood",
        "Chicken stock",
        "A stock car",
        "Rolling stock photo",
        "A free photo booth",
    ),
    *(
        "A man browses stock photos on a laptop",
        "The Shutterstock office",
        "A sign of Getty Images",
    ),
    *("A photo by the door of the Getty Images office", "The © sign", "Stock market in 2019"),
    *("A photo of a dog", "A photo ID card", "Two  spaces , kept . ", "“Curly” ﬁ — é", "...", "🙂"),
    *(
        "Кошка на окне",
        "一只狗，在跑！",
        "كلب يركض",
        "می\u200cخواهم",
        "NÃO É SÃO PAULO",
        "👨\u200d👩\u200d👧",
    ),
]


@pytest.mark.parametrize(("text", "expected"), MENDED.items(), ids=lambda text: ascii(text[:30]))
def test_a_text_is_mended(text, expected):
    assert cleaned(text) == expected
    assert cleaned(expected) == expected


@pytest.mark.parametrize("text", NOTHING_LEFT)
def test_nothing_is_left_of_a_text_that_describes_nothing(text):
    assert cleaned(text) == ""


@pytest.mark.parametrize("text", GOOD)
def test_good_text_is_left_alone(text):
    assert cleaned(text) == text


@pytest.mark.parametrize(
    "opening", ["<!--", "<script>", "<a ", "[b ", "a@", "1-", "photo by ", "("]
)
def test_what_is_opened_and_never_closed_is_left(opening):
    """At the longest that a text may be. A search that began again at each would all but hang."""
    text = opening * (20_000 // len(opening))
    assert cleaned(text) == text
