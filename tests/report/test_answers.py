"""A report's first screens hold the answer, agree with the result, and cut nothing in silence."""

import html
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image

import rankfold as rf
from rankfold._cli import main
from rankfold._core.convergence import Convergence
from rankfold._core.labels import Labels
from rankfold._report import charts, completion, matrices


def table_of(page, title):
    """The rows of the table under a heading."""
    rows = page.split(f"{title}</h2>")[1].split("</table>")[0].split("<tbody>")[1:]
    return [[*map(html.unescape, re.findall("<td data-name.*?>(.*?)</td>", row))] for row in rows]


def amount(text):
    return float(text.replace(",", ""))


def page_of(result, folder):
    result.report(folder / "page.html")
    return (folder / "page.html").read_text("utf-8")


@pytest.fixture(scope="module")
def sales():
    rng = np.random.default_rng(0)
    size = rng.normal(size=(120, 1)) + 0.2 * rng.normal(size=(120, 4))
    names = ["revenue before tax, in euros", "margin", "visits", "staff cost"]
    frame = pd.DataFrame((size + 10) * [2.4e5, 0.01, 30, 900], columns=names)
    return frame.set_axis(pd.date_range("2021-03-01", periods=120, name="day"))


@pytest.fixture(scope="module")
def gappy(sales):
    return sales.mask(rf.lab.uniform_mask(sales.shape, 0.15))


@pytest.fixture(scope="module")
def filled(gappy):
    return rf.complete(gappy)


def test_each_column_has_its_gaps_and_its_error_in_its_own_units(gappy, filled, tmp_path):
    page, tested = page_of(filled, tmp_path), filled.validation.by_column
    assert "<h1>120 rows of revenue before tax, in euros, margin" in page
    rows = table_of(page, "by column")
    assert len(rows) == 4
    for name, _, gaps, error, baseline, *_ in rows:
        assert int(gaps.split()[0]) == gappy[name].isna().sum()
        expected = tested.loc[name, ["error", "baseline_error"]].tolist()
        assert [amount(error), amount(baseline)] == pytest.approx(expected, rel=0.01)


def test_the_fills_on_the_page_are_those_of_the_gap_table(filled, tmp_path):
    page, gaps = page_of(filled, tmp_path), filled.gap_table().set_index(["row", "column"])
    rows = table_of(page, "The fills")
    assert len(rows) == len(gaps)
    for day, name, fill, reach in rows:
        value, low, high = gaps.loc[(pd.Timestamp(day), name), ["value", "low", "high"]]
        shown = [amount(text) for text in (fill, *reach.split(" to "))]
        assert shown == pytest.approx([value, low, high], abs=(high - low) / 19)
    assert not re.search(r"\de\+\d", page.split("<main>")[1].split("<img")[0])


def test_a_list_that_is_too_long_says_so(filled, tmp_path, monkeypatch):
    monkeypatch.setattr(completion, "MOST", 20)
    page = page_of(filled, tmp_path)
    assert len(table_of(page, "The fills")) == 20
    assert re.search(rf"holds 20 of the {len(filled.gap_table())} gaps.*\s.*gap_table\(\)", page)


def test_a_column_of_noise_is_named_as_beyond_the_model(gappy, tmp_path):
    noise = np.random.default_rng(1).normal(size=120)
    noise[::7] = np.nan
    page = page_of(rf.complete(gappy.assign(lottery=noise), ordered=False), tmp_path)
    assert "did not clearly beat column averages in the test: lottery." in page


def test_an_outage_is_dated_and_times_stay_whole_on_an_axis(sales, tmp_path):
    hours = pd.date_range("2024-06-01 01:00", periods=120, freq="h", tz="Europe/Paris")
    table = sales.set_axis(hours)
    table.iloc[30:55, 1] = table.iloc[3:5, 2] = np.nan
    fit = rf.complete(table[::-1])
    page, outage = page_of(fit, tmp_path), ["margin", str(hours[30]), str(hours[54]), "25"]
    assert table_of(page, "Outages") == [outage]
    assert "run is of {3}, from {1} to {2}.".format(*outage) in page
    figures = fit.plot()
    assert figures["series"].axes[0].get_xticklabels()[0].get_text() == "2024-06-01\n01:00"
    assert figures["series"].axes[0].get_xlabel() == "Time, in Europe/Paris"
    assert figures["gaps"].axes[0].get_yticklabels()[-1].get_text() == "2024-06-01 01:00"


def test_flags_are_counted_and_mapped_under_their_own_columns(tmp_path):
    X = rf.lab.low_rank_matrix((150, 40), 2, factors="normal", noise=0.05)
    X[[10, 70, 130], 37] += 9
    X[50, 2] += 9
    fit = rf.robust_pca(pd.DataFrame(X).add_prefix("c"))
    assert table_of(page_of(fit, tmp_path), "by column") == [
        ["c37", "3", "2%"],
        ["c2", "1", "0.67%"],
    ]
    axes = fit.plot()["outliers"].axes[0]
    names = [tick.get_text() for tick in axes.get_yticklabels()]
    marks = {(row, names[int(line)]) for row, line in axes.lines[0].get_xydata()}
    assert marks == {(10, "c37"), (70, "c37"), (130, "c37"), (50, "c2")}


def test_a_shift_is_drawn_and_a_flag_stands_in_its_series_by_date(sales, tmp_path):
    rng = np.random.default_rng(0)
    X = 10 * rng.normal(size=(120, 1)) + 0.2 * rng.normal(size=(120, 4))
    table = pd.DataFrame(X, sales.index, sales.columns)
    table.iloc[100:, 2] += 4
    table.iloc[40, 1] += 4
    fit = rf.robust_pca(table[::-1])
    page = page_of(fit, tmp_path)
    assert table_of(page, "Shifts, which were left alone")[0][::3] == ["visits", "20"]
    lines = {line.get_label(): line for line in fit.plot()["shift_1"].axes[0].lines}
    np.testing.assert_array_equal(lines["shifted"].get_xdata(), range(100, 120))
    np.testing.assert_array_equal(lines["shifted"].get_ydata(), table["visits"][100:])
    assert re.findall("<text.*?>(.*?)</text>", page)[:2] == ["2021-03-21", "2021-04-30"]


def test_a_crash_is_no_one_columns_fault_and_a_count_of_rows_gets_a_verdict(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 1)) + rng.normal(size=(400, 8))
    X[5] -= 12
    X[9, 3] = 20
    fit = rf.robust_covariance(X, method="mcd")
    causes = {row: cause for row, _, cause in table_of(page_of(fit, tmp_path), "Rows to check")}
    assert causes["5"] == "The whole row, and no one cell. Of 8 numbers, it has 8 low and 0 high."
    assert causes["9"].startswith("3 is 20 (expected")
    assert "no sign of a problem" in fit.describe()[2]
    X[:40] *= 5
    fit = rf.robust_covariance(X, method="mcd")
    assert f"about {fit.outliers.sum() - 10} of these are more than chance" in fit.describe()[2]


@pytest.fixture(scope="module")
def shops():
    """A long table in no order, whose shops differ far more than their years."""
    rng = np.random.default_rng(0)
    size = (
        np.repeat(rng.uniform(10, 90, 15), 16) + 0.3 * rng.normal(size=(15, 16)).cumsum(1).ravel()
    )
    keys = {"shop": np.repeat(list("ABCDEFGHIJKLMNO"), 16), "year": np.tile(range(2001, 2017), 15)}
    frame = pd.DataFrame(keys | {"sales": size, "staff": size[::-1] + 0.1 * rng.normal(size=240)})
    return frame.sample(frac=1, random_state=0)


@pytest.mark.parametrize("index", [[], ["shop", "year"]])
def test_a_long_table_is_drawn_by_unit_and_no_outage_spans_two(shops, tmp_path, index):
    lost = shops.eval("shop == 'C' & year > 2011 | shop == 'D' & year < 2004")
    table = shops.assign(sales=shops["sales"].mask(lost))
    fit = rf.complete(table.set_index(index) if index else table)
    page = page_of(fit, tmp_path)
    outages = [["C: sales", "2012", "2016", "5"], ["D: sales", "2001", "2003", "3"]]
    assert table_of(page, "Outages") == outages
    assert any("C, 2012, sales" in ", ".join(row) for row in table_of(page, "The fills"))
    lines = {line.get_label(): line.get_ydata() for line in fit.plot()["series"].axes[0].lines}
    own = table.query("shop == 'C'").sort_values("year")
    np.testing.assert_array_equal(lines["known"], own["sales"])


def test_a_flag_of_a_long_table_stands_among_its_own_units_rows(shops, tmp_path):
    table = shops.copy()
    table.loc[table.eval("shop == 'C' & year == 2009"), "sales"] += 20
    page, own = (
        page_of(rf.robust_pca(table), tmp_path),
        shops.query("shop == 'C'").set_index("year"),
    )
    assert table_of(page, "Cells to check")[0][1:4] == ["C", "2009", "sales"]
    before, after = re.search("Before it: (.*)\nAfter it: (.*)\n", page).groups()
    assert [amount(before), amount(after)] == pytest.approx(
        own["sales"][[2008, 2010]].tolist(), rel=1e-5
    )
    assert re.findall("<text.*?>(.*?)</text>", page)[:2] == ["2001", "2016"]


def test_the_forecast_on_the_page_is_the_results(tmp_path):
    X = np.random.default_rng(0).normal(size=(300, 3))
    X[-40:, 1] *= 3
    fit = rf.robust_covariance(X, ordered=True)
    shown = [[*map(amount, row[1:4])] for row in table_of(page_of(fit, tmp_path), "The forecast")]
    spreads = np.sqrt(
        [own.diagonal() for own in (fit.covariance, fit.forecast(1), fit.forecast(20))]
    )
    np.testing.assert_allclose(shown, spreads.T, rtol=0.01)
    drawn = fit.plot()["forecast"].axes[0].lines[1].get_ydata()
    assert drawn[0] == pytest.approx(spreads[1, 1] / spreads[0, 1])


def test_a_page_of_components_says_why_that_many(tmp_path):
    X = rf.lab.low_rank_matrix((80, 50), 3, factors="normal", noise=0.1)
    for rank, why in (None, "strength that noise could reach"), (3, "that was asked for"):
        assert why in page_of(rf.svd(X, rank), tmp_path).split("Why 3 components")[1]


def test_a_series_is_drawn_with_its_band_over_its_dates(gappy, filled):
    axes, name = filled.plot()["series"].axes[0], gappy.isna().sum().idxmax()
    lines = {line.get_label(): line.get_ydata() for line in axes.lines}
    np.testing.assert_array_equal(lines["known"], gappy[name])
    gaps = gappy[name].isna()
    np.testing.assert_allclose(lines["filled"][gaps], filled.filled[name][gaps])
    band = np.vstack([path.vertices for path in axes.collections[0].get_paths()])
    high = filled.interval(gappy.index[gaps], [name])[1]
    assert np.isin(high, band[:, 1]).all()
    assert axes.get_xticklabels()[0].get_text() == "2021-03-01"


def test_heat_maps_name_columns_whole_and_scale_unlike_ones(sales):
    shading = matrices.Shading.of(sales.to_numpy())
    labels = Labels(sales.index, sales.columns)
    axes = matrices.matrix_chart("Data", sales.to_numpy(), labels, shading)
    assert [name.get_text() for name in axes.get_xticklabels()] == list(sales.columns)
    spreads = axes.images[0].get_array().std(axis=0)
    assert spreads.max() < 2 * spreads.min()
    drawn = axes.figure.get_tightbbox()
    assert min(drawn.x0, drawn.y0) >= 0


def test_an_axis_writes_millions_plainly():
    axes = charts.chart("", "", "")
    axes.plot([0, 1], [2e6, 3e6])
    assert {"2M", "2.2M", "3M"} <= {tick.get_text() for tick in axes.get_yticklabels()}


def test_a_run_that_converged_by_another_rule_is_not_drawn_against_its_tolerance():
    run = Convergence(iterations=2, history=np.array([[1, 1], [2, 0.1]]), measure="change")
    for tolerance, lines in (1e-3, 1), (0.5, 2):
        (picture,) = charts.convergence_picture(replace(run, tolerance=tolerance))
        assert "It converged" in picture.caption
        assert "above" not in picture.caption
        assert len(picture.figure.axes[0].lines) == lines


def test_every_user_has_the_models_own_recommendations(tmp_path):
    rng = np.random.default_rng(0)
    users = np.repeat(np.arange(1000, 1060), 6)
    items = [f"film {i}" for user in range(60) for i in user % 2 * 12 + rng.choice(12, 6, False)]
    fit = rf.complete(rf.Ratings(users, items))
    page = page_of(fit, tmp_path)
    rows = table_of(page, "Recommendations")
    assert [int(row[0]) for row in rows] == list(range(1000, 1060))
    for user, _, chosen, recommended in rows[::7]:
        assert re.findall(r"film \d+", recommended) == list(fit.recommend(int(user)))
        assert set(chosen.split(" · ")) < set(np.array(items)[users == int(user)])
    recall = table_of(page, "Against popularity")[0]
    assert recall[1:] == [f"{fit.validation.recall:.1%}", f"{fit.validation.baseline_recall:.1%}"]


def test_cells_come_before_events_and_each_file_is_explained(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = rf.lab.low_rank_matrix((200, 12), 2, factors="normal", noise=0.05)
    X[np.arange(20) * 7, np.arange(20) % 12] += 9
    X[190] = 40 * X[191]
    X[180] += np.random.default_rng(0).normal(size=12) * 0.7
    pd.DataFrame(X, columns=list("abcdefghijkl")).to_csv("desk.csv", index=False)
    assert main(["rpca", "desk.csv", "--out", "o"]) == 0
    page, flagged = (tmp_path / "o/report.html").read_text("utf-8"), pd.read_csv("o/outliers.csv")
    assert "<h1>desk.csv</h1>" in page
    assert page.index("Cells to check") < page.index("Events, which were left alone")
    events = table_of(page, "left alone")
    assert {line for line, *_ in events} >= {"182", "192"}, "their lines, under the header"
    noises = [amount(noise.split()[0]) for _, noise, *_ in events]
    assert noises == sorted(noises, reverse=True)
    assert [int(line) for line, *_ in table_of(page, "Cells to check")] == list(flagged["line"])
    explained = dict(re.findall('href="./(.*?)".*<dd>(.+)</dd>', page))
    assert {*explained, "report.html"} == {path.name for path in (tmp_path / "o").iterdir()}
    assert main(["apply", "o/model.npz", "desk.csv", "--out", "n"]) == 0
    page = (tmp_path / "n/report.html").read_text("utf-8")
    assert re.search('class="headline">Flagged .* 200 new rows', page)
    assert table_of(page, "Cells to check")[0][0] == str(pd.read_csv("n/outliers.csv")["line"][0])


def test_a_picture_stands_beside_its_rebuilt_self(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "wall.png")
    assert main(["svd", str(tmp_path / "wall.png"), "--rank=2", "--out", str(tmp_path / "o")]) == 0
    answer = (tmp_path / "o/report.html").read_text("utf-8").split("<summary>")[0]
    # They have no class of a chart, which a dark page would invert.
    assert re.findall(r'<img src="[^"]*" (.*)>', answer) == ['alt="original"', 'alt="rebuilt"']
    assert "PSNR" in answer


@pytest.mark.parametrize("dimming", [0, 3])
def test_by_default_a_photograph_looks_like_itself_however_pale(tmp_path, dimming):
    pixels = 255 - (255 - load_sample_image("china.jpg")[::4, ::4]) // (1 + dimming)
    Image.fromarray(pixels).save(tmp_path / "photo.png")
    assert main(["svd", str(tmp_path / "photo.png"), "--out", str(tmp_path / "o")]) == 0
    errors = np.asarray(Image.open(tmp_path / "o/low_rank.png"), float) - pixels
    assert 0.08 < errors.std() / pixels.std() < 0.105


def test_a_model_without_its_rows_says_what_its_page_lacks(filled, tmp_path):
    filled.save(tmp_path / "model.npz", data=False)
    page = page_of(rf.load(tmp_path / "model.npz"), tmp_path)
    assert len(table_of(page, "by column")) == 4
    assert "saved without its data" in page
    assert "2021-" not in page


def test_a_stress_test_says_where_each_method_breaks():
    def brittle(X):
        return rf.complete(X, 1).filled if np.isnan(X).mean() < 0.25 else np.nan_to_num(X)

    lab = {"rows": 20, "columns": 20, "rank": 1, "mask": "uniform", "trials": 1, "jobs": 1}
    result = rf.stress_test(methods=[brittle, "mean"], sweep={"missing": [0.1, 0.3, 0.4]}, **lab)
    text = " ".join(result.describe())
    assert "brittle breaks at 30% missing and above" in text
    assert "mean is nowhere exact" in text


def test_the_covariance_model_names_empty_rows_and_no_rank(gappy):
    table = gappy.copy()
    table.iloc[2] = np.nan
    text = " ".join(rf.complete(table, method="covariance").describe())
    assert "Nothing is known of 1 row, filled with typical values: 2021-03-03." in text
    assert "rank" not in text
