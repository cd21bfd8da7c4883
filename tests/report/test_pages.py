import re
from dataclasses import replace

import matplotlib
import numpy as np
import pytest

import taskscope as ts
from taskscope.core.errors import Notice
from taskscope.report import html
from taskscope.report.cells import Badge, Noted, Scale
from taskscope.report.page import Page
from taskscope.report.writing import render
from taskscope.theory import input_spectrum
from tests.report.browser import open_page

MARKUP = '<script>document.title="x"</script><img src=x.png> $_a_$ id="z" {{7*7}} 東京'


def page_of(text=""):
    page = Page("Title").section("Heading")
    page.text(text)
    return page


def every_block(text):
    def draw(axes):
        axes.plot([1, 10, 100], [1e-6, 1e-3, 1], "o-", label=text)
        axes.set(xlabel=text, xscale="log", yscale="log")
        axes.legend()

    row = [text, Badge("helps", "good"), Noted("1.5", "1 to 2"), Scale(-1, 1).whisker(0.2, -9, 0.4)]
    page = Page(text, text, [text]).section(text)
    page.key_figure(text, "12%", text)
    page.key_figure("Rows", "30")
    page.text(text)
    page.bullets([text])
    page.terms({text: text})
    page.table([text, "Verdict", Noted(text, text), "Gain"], [row], text, cards=True, printed=True)
    page.chart(text, draw)
    page.half().panels(text, lambda figure: draw(figure.subplots()), width=8)
    page.half().text(text)
    page.folded(text).warnings([Notice("code", text, "A remark.")] * 9)
    return page


def test_text_stays_text_in_every_block_and_embeds_run(tmp_path):
    plain, scripted = tmp_path / "plain.html", tmp_path / "scripted.html"
    plain.write_text(render(every_block(MARKUP)), encoding="utf-8")
    (embedding := page_of()).embed("<script>document.title = 'ran'; missing()</script>")
    scripted.write_text(render(embedding))

    with open_page(plain) as page:
        assert page.evaluate("document.title") == MARKUP
        assert page.evaluate("document.querySelectorAll('script, img').length") == 0
        labels = page.evaluate("[...document.querySelectorAll('text')].map(t => t.textContent)")
        assert labels.count(MARKUP) == 4
        assert page.problems() == []
        page.resize(360)
        assert page.problems() == []

        page.visit(scripted)
        assert page.evaluate("document.title") == "ran"
        assert "missing is not defined" in page.problems()[0]


def test_charts_are_reproducible_self_contained_and_leave_matplotlib_as_it_was():
    before = dict(matplotlib.rcParams)
    text = render(every_block("name"))

    assert text == render(every_block("name"))
    assert dict(matplotlib.rcParams) == before
    assert "mathdefault" not in text
    assert ">10⁻⁶<" in text
    used = set(re.findall(r'(?:url\(|href=")#([\w-]+)', text))
    assert used
    assert used <= set(re.findall(r' id="([\w-]+)"', text))


def test_a_section_of_empty_blocks_is_left_out():
    page = page_of()
    page.warnings([])
    page.folded("x").table(["a"], [])
    assert "Heading" not in render(page)
    assert "Heading" in render(page_of("x"))


def test_the_terminal_gets_the_lead_and_what_is_printed():
    lines = [line.split() for line in str(every_block("a")).split("\n")]
    header, row = ["a", "verdict", "a", "a", "gain"], ["a", "helps", "1.5", "1", "to", "2", "0.200"]
    assert lines == [["a"], [], header, row]


def test_control_codes_and_undecodable_names_are_spelled_out():
    assert rb"a\x1b\u202e\udcff b" in render(page_of("a\x1b\u202e\udcff\nb")).encode()


def test_what_is_no_result_is_refused(tmp_path):
    with pytest.raises(ts.InputError, match="no report for a dict"):
        ts.write_report({}, tmp_path / "report.html")
    assert list(tmp_path.iterdir()) == []


def test_warnings_stand_once_before_the_first_heading_of_a_page_that_does_not_place_them():
    spectrum = input_spectrum(np.random.default_rng(0).normal(size=(20, 3)))
    text = html(replace(spectrum, warnings=(Notice("odd", None, "Mind this."),)))
    assert text.count("Mind this.") == 1
    assert "Mind this." in text.partition("<h2")[0]
