"""Every kind of result makes a small, offline page on which users' labels stay text."""

import base64
import io
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from markupsafe import escape

import rankfold as rf
from rankfold._pursuit.certificate import rounded_down
from rankfold._report.pixels import SIDE, shrink

LABELS = ["$\\bad{$ 日本", "<script>alert(1)</script>", "a&b\x01", "x" * 500, "_under", "$5"]
KINDS = ["svd", "table", "ratings", "rpca", "certificate", "covariance", "curve", "phase", "own"]


def make(kind):
    X = rf.lab.low_rank_matrix((60, 6), 2, factors="normal", noise=0.05)
    X[7, 1] += 30
    frame = pd.DataFrame(X, pd.date_range("2020-01-01", periods=60), LABELS)
    gappy = frame.mask(rf.lab.uniform_mask(X.shape, 0.15))
    rows, columns = np.nonzero(gappy.notna())
    lab = {"trials": 1, "jobs": 1, "methods": {LABELS[0]: "mean", LABELS[1]: lambda X: 1 / 0}}
    return {
        "svd": lambda: rf.svd(frame, 3),
        "table": lambda: rf.complete(gappy),
        "ratings": lambda: rf.complete(rf.Ratings(rows, frame.columns[columns], X[rows, columns])),
        "rpca": lambda: rf.robust_pca(frame),
        "certificate": lambda: rf.certify(frame, frame),
        "covariance": lambda: rf.robust_covariance(frame),
        "curve": lambda: rf.stress_test(rows=20, columns=20, **lab),
        "phase": lambda: rf.stress_test(sweep={"rows": [9, 12], "rank": [1, 2, 3]}, **lab),
        "own": lambda: rf.stress_test(gappy, **lab),
    }[kind]()


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder, made = tmp_path_factory.mktemp("reports"), {}
    for kind in KINDS:
        result, path = make(kind), folder / f"{kind}.html"
        result.report(path, title=LABELS[1])
        made[kind] = result, path
    return made


def drawn_text(page):
    drawings = re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', page)
    return [text for svg in drawings for text in ElementTree.XML(base64.b64decode(svg)).itertext()]


@pytest.mark.parametrize("kind", KINDS)
def test_a_page_leads_with_the_finding_and_keeps_labels_as_text(reports, kind):
    result, path = reports[kind]
    page = path.read_text(encoding="utf-8")
    order = [escape(result.describe()[0]), "<h2>", "<summary>Technical", "<h3>Figures"]
    places = [page.index(part) for part in order]
    assert places == sorted(places)
    assert page.count("<script") == 1
    assert f"<h1>{escape(LABELS[1])}</h1>" in page
    assert page.index("<h3>What this does not show") < page.index("<summary>Technical")
    if kind != "ratings":
        assert any("$\\bad{$ 日本" in text for text in drawn_text(page))


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page()


# How far right any cell or picture reaches, and how many cannot be seen once the lists are open.
EXTENT = """() => {
    document.querySelectorAll(".rest input").forEach(box => box.checked = true);
    document.querySelectorAll("td details").forEach(detail => detail.open = true);
    const parts = [...document.querySelectorAll("[data-name]:not(:empty), .detail p, img, dd")];
    const right = Math.max(...parts.map(part => part.getBoundingClientRect().right));
    return [Math.max(Math.round(right), document.documentElement.scrollWidth),
            parts.filter(part => !part.checkVisibility()).length];
}"""
COLOURS = """() => [getComputedStyle(document.documentElement).backgroundColor,
                    getComputedStyle(document.body).color]"""


def test_in_a_browser_nothing_is_asked_for_or_falls_off_the_screen(reports, tab):
    requests, complaints = [], []
    tab.on("request", lambda request: requests.append(request.url))
    for event in ("console", "pageerror", "dialog"):
        tab.on(event, lambda complaint: complaints.append(complaint))
    for kind, (_, path) in reports.items():
        tab.goto(path.as_uri())
        assert tab.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert tab.evaluate(EXTENT)[1] > 0, "the technical details start folded"
        tab.click("main > details > summary")
        for width in (1280, 780, 320):
            tab.set_viewport_size({"width": width, "height": 800})
            assert tab.evaluate(EXTENT) == [width, 0], kind
    assert requests == [path.as_uri() for _, path in reports.values()]
    assert not complaints


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    """A page of 30 planted cells. The column `twin` follows one other, and the rest do not."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2))[:, [0, 0, 1, 1, 1, 1]] + 0.05 * rng.normal(size=(300, 6))
    X[np.arange(1, 30) * 10, 2 + np.arange(29) % 4] += np.linspace(-1000, -8, 29)
    X[12, 0] = 6
    frame = pd.DataFrame(X.round(2), columns=["twin", LABELS[1], *"cdef"])
    fit = rf.robust_pca(frame.assign(id=[f"<b>{i}" for i in range(300)]), kinds={"id": "label"})
    fit.report(path := tmp_path_factory.mktemp("flags") / "page.html")
    assert fit.outliers.sum().sum() == 30
    return frame, path.as_uri()


def shown(cells, name):
    return cells.locator(f'[data-name="{name}"]:visible').all_text_contents()


@pytest.mark.parametrize("width", [1280, 320])
def test_a_list_is_searched_and_sorted_and_a_flag_opens(flags, browser, width):
    (frame, address), tab = flags, browser.new_page(viewport={"width": width, "height": 800})
    tab.goto(address)
    cells = tab.locator(".list").first
    assert len(shown(cells, "Row")) == 10
    assert "12" not in shown(cells, "Row")
    cells.get_by_role("button", name="Value").click()
    cells.get_by_label("Show all").check()
    values = [float(text) for text in shown(cells, "Value")]
    assert len(values) == 30
    assert values == sorted(values)
    cells.get_by_role("button", name="Value").click()
    assert shown(cells, "Value")[0] == "6"

    tab.reload()
    cells.get_by_role("searchbox").fill("12")
    assert shown(cells, "Row")[0] == "12", "an exact match comes first"
    assert "120" in shown(cells, "Row")
    cells.get_by_role("searchbox").fill("<img src=x>")
    assert cells.get_by_role("status").text_content() == "Found 0 with “<img src=x>”."
    cells.get_by_role("searchbox").fill("TWIN 12")
    assert shown(cells, "Row") == ["12"]

    assert not cells.locator(".detail").is_visible()
    cells.get_by_text("Open").click()
    row, predictors, place = cells.locator(".detail p:visible").all_inner_texts()
    assert row.split("\n") == ["id: <b>12", *(f"{k}: {x:g}" for k, x in frame.loc[12].items())]
    assert predictors.startswith(f"{LABELS[1]}: {frame.iloc[12, 1]:g}")
    assert "higher than 299 of the column's 300 values, and lower than 0." in place
    ring, dot = (mark.bounding_box()["x"] for mark in cells.locator("circle").all())
    assert ring < dot


def test_without_scripts_a_list_still_unfolds_and_opens(flags, browser):
    tab = browser.new_page(java_script_enabled=False)
    tab.goto(flags[1])
    cells = tab.locator(".list").first
    assert not cells.locator("[type=search]").is_visible()
    assert "Showing the first 10 of 30" in cells.inner_text()
    cells.get_by_label("Show all").check()
    assert len(shown(cells, "Row")) == 30
    cells.locator("tbody", has_text="id: <b>120").get_by_text("Open").click()
    assert "id: <b>120" in cells.inner_text()


def test_paper_gets_everything_in_dark_ink_and_a_dark_screen_gets_light_ink(reports, tab):
    def brightness():
        return [int(re.search(r"\d+", colour)[0]) for colour in tab.evaluate(COLOURS)]

    # A4 between the page's margins.
    tab.set_viewport_size({"width": 680, "height": 1000})
    for kind, (_, path) in reports.items():
        tab.goto(path.as_uri())
        tab.emulate_media(media="print", color_scheme="dark")
        assert tab.evaluate(EXTENT) == [680, 0], kind
    page, ink = brightness()
    assert page > 200 > 60 > ink
    tab.emulate_media(media="screen")
    page, ink = brightness()
    assert ink > 200 > 60 > page
    assert "invert" in tab.evaluate("getComputedStyle(document.images[0]).filter")


@pytest.mark.parametrize("kind", KINDS)
def test_the_answer_is_in_plain_words(reports, kind):
    answer = reports[kind][1].read_text(encoding="utf-8").split("<main>")
    above = answer[0].split("<body>")[1] + answer[1].split("<summary>Technical")[0]
    words = re.sub("<[^>]+>", " ", above)
    jargon = r"duality|convex|the program|model breaks|deviations|Frobenius|Mahalanobis|\de\+\d"
    assert not re.findall(jargon, words)


def test_the_planted_cell_heads_the_findings(reports):
    for kind in ("rpca", "covariance"):
        findings = reports[kind][1].read_text(encoding="utf-8").split("to check</h2>")[1]
        assert re.search("<td data-name.*?>(.*?)</td>", findings)[1] == "2020-01-08"


def test_only_an_optimal_split_is_reported_as_one(reports, tmp_path):
    assert "That it is the best one" in reports["certificate"][1].read_text(encoding="utf-8")
    M = np.ones((3, 3))
    M[1, 1] = 9
    rf.certify(M, np.ones((3, 3))).report(tmp_path / "page.html")
    proved, unshown = (tmp_path / "page.html").read_text(encoding="utf-8").split("<h3>What this")
    assert "There is only one best split" in proved
    assert "That it is the best one" not in unshown


def test_a_run_that_stopped_short_says_so_first(tmp_path):
    with pytest.warns(rf.ConvergenceWarning):
        result = rf.robust_pca(np.random.default_rng(0).normal(size=(30, 20)), max_iter=2)
    result.report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert page.index("raise max_iter") < page.index('<p class="headline"')


def test_the_scree_plot_shows_the_cut():
    result = rf.svd(rf.lab.low_rank_matrix((80, 50), 3, factors="normal", noise=0.1))
    figure = result.plot()["spectrum"]
    lines = {line.get_label(): line.get_ydata() for line in figure.axes[0].lines}
    assert len(lines["kept"]) == 3
    assert min(lines["kept"]) > lines["cut"][0] > max(lines["left out"])
    figure.savefig(io.BytesIO(), format="png")


@pytest.mark.parametrize("shape", [(20011, 7), (3, 20011), (701, 503)])
def test_single_spikes_survive_shrinking(shape):
    values = np.random.default_rng(0).uniform(-1, 1, shape)
    values[0, 0], values[1, 1], values[-1, -1] = np.nan, -50, 70
    pixels = shrink(values, (-2, 2))
    assert max(pixels.shape) <= SIDE
    assert sorted(pixels[np.abs(pixels) > 1]) == [-50, 70]
    assert pixels[-1, -1] == 70


def test_a_wild_row_leaves_room_for_the_others_on_the_outlier_map():
    X = np.random.default_rng(0).normal(size=(100, 3))
    X[0] = 1e12
    axes = rf.robust_covariance(X).plot()["outlier_map"].axes[0]
    assert max(*axes.get_xlim(), *axes.get_ylim()) < 1e5


def test_a_page_claims_no_more_than_was_proved(reports):
    for kind in ("rpca", "certificate"):
        assert "before it are estimates" in reports[kind][1].read_text(encoding="utf-8")
    assert rounded_down(1.23456789) == "1.234567"


def test_large_inputs_make_small_pages_and_ratings_stay_sparse(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    users, items = np.divmod(random.choice(10**10, 1000, replace=False), 10**5)
    ratings = rf.complete(rf.Ratings(users, items, random.integers(1, 6, 1000)), 2)
    monkeypatch.delattr(type(ratings), "filled")
    monkeypatch.delattr(rf.LowRank, "to_dense")
    X = random.normal(size=(20000, 3))
    for result in (ratings, rf.svd(X, 2), rf.robust_covariance(X)):
        result.report(tmp_path / "page.html")
        assert (tmp_path / "page.html").stat().st_size < 1.5e6


@pytest.mark.filterwarnings("ignore::rankfold.DataWarning")
@pytest.mark.parametrize("solve", ["svd", "complete", "robust_pca"])
@pytest.mark.parametrize(
    "X", [np.zeros((4, 3)), [[1.0, 2, 3]], 1e150 * np.vander(range(5), 3)], ids=["0", "row", "huge"]
)
def test_degenerate_matrices_have_reports(solve, X, tmp_path):
    getattr(rf, solve)(X).report(tmp_path / "page.html")
    drawn = drawn_text((tmp_path / "page.html").read_text(encoding="utf-8"))
    assert {"svd": "Spectrum", "complete": "Data", "robust_pca": "Data"}[solve] in drawn


def test_a_report_leaves_pyplot_and_other_solvers_unloaded(tmp_path):
    script = (
        "import sys, rankfold; rankfold.svd([[1, 2], [3, 5]], 1).report(sys.argv[1]);"
        "assert not {'matplotlib.pyplot', 'sklearn', 'rankfold._completion'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "page.html"], check=True)


@pytest.mark.parametrize("kind", ["svd", "ratings", "rpca", "certificate", "covariance"])
def test_a_model_saved_without_its_data_has_a_page_with_no_row(reports, kind, tmp_path):
    reports[kind][0].save(tmp_path / "model.npz", data=False)
    rf.load(tmp_path / "model.npz").report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "saved without its data" in page
    assert "2020-01" not in page + " ".join(drawn_text(page))
