import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import brier_score_loss

import taskscope as ts
from taskscope.report.numbers import compact, number
from taskscope.report.pages.advice.advice import summary
from taskscope.report.pages.advice.advice_words import action_badge, gain_range, likelihood_word
from taskscope.report.writing import html, rendered
from tests.cli.tables import sites
from tests.report import made_up_advice as made_up
from tests.report.browser import open_page

HOSTILE = '</td><img src=x.png onerror="document.title=1">[b]$_a_$\x1b[2J'
SHOWN = HOSTILE.replace("\x1b", r"\x1b")
FIRST_CELLS = """[...document.querySelectorAll('tbody th')]
    .filter(cell => !cell.closest('details')).map(cell => cell.firstChild.data)"""


@pytest.fixture(scope="module")
def browser():
    with open_page() as page:
        yield page


@pytest.fixture
def visit(browser, tmp_path):
    def visit(advice):
        browser.visit(ts.write_report(advice, tmp_path / "report.html"))
        for width in (360, 1100):
            browser.resize(width)
            assert browser.problems() == []
            assert browser.evaluate(
                "[...document.querySelectorAll('.scroll')]"
                ".every(box => box.scrollWidth <= box.clientWidth + 1)"
            )
        return browser

    return visit


def test_the_report_shows_the_advice_with_the_best_source_first(visit):
    advice = made_up.three()
    page = visit(advice)
    text = " ".join(page.text.split())

    for expected in [
        advice.recommendation,
        "Gain +25% +10% to +40%, in Brier score Brier score on held-out rows 0.150 0.120 to 0.180",
        "leeds 300 rows helps +22% +14% to +30% +5.5% +3.5% to +7.5% +20% +12% to +28%",
        "leeds 300 rows use pool at weight 0.5 >99% very likely +22% +14% to +30%",
        "york 300 rows drop leave it out: its labels seem reversed 31% unlikely",
        "hull 0.5 0.25 to 1 about 12 about 140",
        "Together: about 120.",
        "The labels of 'york' run the wrong way.",
        "bern: 3 rows have no label",
    ]:
        assert expected in text
    assert page.evaluate(FIRST_CELLS) == ["leeds", "hull", "york"] * 3


def test_the_held_out_scores_are_folded_and_never_a_second_gain(visit):
    advice = made_up.three(gain=(0.17, 0.1, 0.4))  # the scores would make it 25%
    page = visit(advice)
    assert "Everything pooled" not in page.text + summary(advice)

    page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
    text = " ".join(page.text.split())
    assert "Everything pooled all tables simply stacked 0.270 0.220 to 0.320" in text
    assert re.findall(r"\d+%", text.partition("Held-out scores")[2]) == []


@pytest.mark.parametrize(
    ("action", "tones"),
    [
        ("use", ["neutral", "caution", "good", "neutral"]),
        ("adapt", ["neutral", "caution", "good", "neutral"]),
        ("drop", ["bad", "caution", "neutral", "neutral"]),
    ],
)
def test_the_color_of_an_action_agrees_with_its_chance(action, tones):
    assert [action_badge(action, chance).tone for chance in (0.1, 0.5, 0.9, np.nan)] == tones


def test_two_classes_show_only_scikit_learns_brier_score(browser, tmp_path):
    tables = {name: table.assign(y=table["y"] > 0) for name, table in sites().items()}
    advice = ts.advise(tables.pop("home"), tables, label="y", forecast=True)
    held_out = advice.held_out
    brier = brier_score_loss(held_out["label"], held_out.filter(like="probab").iloc[:, 1])
    browser.visit(ts.write_report(advice, tmp_path / "report.html"))
    browser.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
    text = " ".join(browser.text.split())

    for place in ("saved with this report", "probabilities; 0 is best", "25 today"):
        assert f"{place} {number(brier)} " in text
    assert re.search(rf"\n25 +{number(brier)} ", summary(advice))


def test_the_summary_gives_the_error_in_the_labels_units():
    tables = sites()
    advice = ts.advise(tables.pop("home"), tables, label="y")
    miss = (advice.held_out["label"] - advice.held_out["prediction"]).abs().mean()

    assert f"Average miss on held-out rows: {number(miss)} " in summary(advice)
    assert ". " not in advice.recommendation


def test_dots_and_bars_are_drawn_to_scale(visit):
    zero, dot, low, high = visit(made_up.three()).evaluate("""(() => {
        const axis = document.querySelectorAll('table')[1].querySelector('.axis');
        const [line, bar, dot] = [...axis.children].map(part => part.getBoundingClientRect());
        return [line.left, (dot.left + dot.right) / 2, bar.left, bar.right];
    })()""")

    assert zero < low
    assert (low - zero) / (dot - zero) == pytest.approx(0.14 / 0.22, abs=0.02)
    assert (high - zero) / (dot - zero) == pytest.approx(0.30 / 0.22, abs=0.02)


def test_139_sources_are_folded_on_screen_and_all_there_in_print(visit):
    advice = made_up.many()
    page = visit(advice)
    on_screen = set(re.findall(r"school \d+", page.text))

    assert len(on_screen) == 12
    assert {advice.sources["gain"].idxmax(), advice.sources["pooled_gain"].idxmin()} <= on_screen
    page.call("Emulation.setEmulatedMedia", media="print")
    in_print = set(re.findall(r"school \d+", page.text))
    page.call("Emulation.setEmulatedMedia", media="")
    assert in_print == set(advice.sources.index)


def test_the_first_table_of_many_sources_has_their_cluster_and_its_exceptions(visit):
    rows = {f"school {i}": made_up.source(0.02, 0.02) for i in range(100)}
    rows |= {"school 7": made_up.source(-0.02, -0.5), "apart": made_up.source(0.1, 0.1)}
    together = [tuple(rows)[:100], 30_000, 0.2, 0.1, 0.3, 0.999, "helps"]
    columns = ["sources", "rows", "gain", "low", "high", "chance", "verdict"]
    page = visit(made_up.advice(rows, clusters=pd.DataFrame([together], columns=columns)))

    assert page.evaluate(FIRST_CELLS)[:3] == ["Cluster of 100 sources", "apart", "school 7"]
    assert page.evaluate("document.querySelector('table').rows.length") == 4
    text = " ".join(page.text.split())
    assert "use pool each at weight 0.5 exceptions: drop 1 >99% very likely +20%" in text


@pytest.mark.parametrize("clusters", [0, 1, 10])
def test_the_first_screen_accounts_for_each_of_100_sources(visit, clusters):
    rows = {f"site {i}": made_up.source(*((0.1, 0.1), (-0.02, -0.5))[i >= 60]) for i in range(100)}
    names = list(rows)
    together = [
        [names[6 * k : 6 * k + 6], 1800, 0.2, 0.1, 0.3, 0.9, "helps"] for k in range(clusters)
    ]
    columns = ["sources", "rows", "gain", "low", "high", "chance", "verdict"]
    page = visit(made_up.advice(rows, clusters=pd.DataFrame(together, columns=columns)))
    first = "document.querySelector('table')"
    told = re.findall(r"(\d+) sources.*?(use|drop)", page.evaluate(f"{first}.innerText"), re.DOTALL)

    assert sum(int(size) for size, action in told if action == "use") == 60
    assert sum(int(size) for size, action in told if action == "drop") == 40
    assert page.evaluate(f"{first}.getBoundingClientRect().bottom") < 800


def test_advice_without_labels_does_not_claim_to_rest_on_them(visit):
    text = visit(made_up.three(confirmed=False)).text

    assert "estimated from the sources" in text
    assert "Verdict" not in text


def test_hostile_names_and_wild_numbers_leave_the_report_readable(visit):
    page = visit(made_up.awkward(HOSTILE))

    assert f"Use {SHOWN}." in page.text
    assert page.evaluate("document.querySelectorAll('img, script').length") == 0
    assert "-2,000%" in page.text
    assert "AUC (higher is better)" in page.evaluate("document.body.textContent")
    assert "nan" not in page.text.lower()


@pytest.mark.parametrize("sources", [{}, {"york": made_up.source(0, -0.5)}], ids=["none", "one"])
def test_a_model_of_the_target_alone_claims_no_worth(visit, sources):
    advice = made_up.advice(sources, uses_sources=False, gain=(0, 0, 0))
    text = visit(advice).text

    assert "Together" not in text
    assert "no source is used" in text
    assert ("Which sources help?" in text) == bool(sources)


def test_large_losses_and_ranges_of_gains_are_put_in_words():
    assert list(map(compact, [999_400, 999_600, -183_343_534, 1.1e9])) == [
        "999,400",
        "1.00M",
        "-183M",
        "1.10B",
    ]
    assert gain_range(-1e4, 0.5) == "at most +50%"
    assert gain_range(-3e4, -82) == "at most -8,200%"
    assert gain_range(0, 0) == "exactly"


def test_a_chance_has_the_word_and_color_of_the_figure_that_is_shown():
    for chance in (0.648, 0.652):
        assert (likelihood_word(chance), action_badge("use", chance).tone) == ("likely", "good")


def test_accuracy_stands_beside_a_constants_and_two_aucs_are_told_apart():
    tables = {name: table.assign(y=table["y"] > 0) for name, table in sites().items()}
    advice = ts.advise(tables.pop("home"), tables, label="y", metric="auc")

    assert f"a constant: {advice.card.metrics.loc['accuracy', 'trivial']:.0%})" in summary(advice)
    assert "in 1 - AUC)" in summary(advice)
    assert "ranks rows within each fold" in html(advice)


def test_perfect_scores_and_missing_curves_divide_nothing_by_zero():
    advice = made_up.three()
    scores = pd.DataFrame(1.0, advice.scores.index, advice.scores.columns)
    perfect = made_up.three(metric="accuracy", scores=scores, curves=advice.curves * np.nan)

    assert "Gain from pooling" in html(advice)
    assert "Gain from pooling" not in html(perfect)
    assert "Accuracy on held-out rows: 1.00 (1.00 to 1.00)" in summary(perfect)


def test_the_summary_opens_with_the_recommendation_and_is_the_repr():
    advice = made_up.three()
    lines = repr(advice).split("\n")

    assert lines[0] == advice.recommendation
    assert "leeds 300 use 0.5 >99% +22% +14% to +30% helps" in " ".join(repr(advice).split())
    assert lines[-1] == "warning: The labels of 'york' run the wrong way."
    assert "warning" not in rendered(advice, "text", warnings=False)


def test_the_summary_stays_short_and_free_of_control_codes():
    many, awkward = summary(made_up.many()), summary(made_up.awkward(HOSTILE))

    assert sum(1 + len(line) // 80 for line in many.split("\n")) <= 24
    assert "and 133 more" in many
    assert SHOWN in awkward
    assert awkward.replace("\n", "").isprintable()


def test_the_notebook_display_leaves_its_surroundings_alone(browser, tmp_path):
    around = "<!doctype html><h1>Notebook</h1><table><tr><td>cell</td></tr></table><p>text</p>"
    styles = """['h1', 'td', 'p'].map(tag => {
        const {font, color, padding, margin} = getComputedStyle(document.querySelector(tag));
        return [font, color, padding, margin];
    })"""
    seen = []
    for content in ("", made_up.awkward(HOSTILE)._repr_html_()):
        (tmp_path / "notebook.html").write_text(around + content, encoding="utf-8")
        browser.visit(tmp_path / "notebook.html")
        seen.append(browser.evaluate(styles))

    assert seen[0] == seen[1]
    assert f"Use {SHOWN}." in browser.text
    assert browser.problems() == []
