"""The report, in a real browser."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from cluster import study
from cluster.worker.context import Job
from cluster.worker.scoring import score_winner
from scripts.made_up_study import SPACE, healthy, write
from tests.support import KilledError, digits, write_parquet

MARKUP = '</script><a href="x">%{x}<img src=x onerror=alert(1)>'


@pytest.fixture
def browse():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("this needs Chromium")
    with sync_playwright() as driver, driver.chromium.launch(executable_path=chromium) as browser:

        def opened(path):
            page, complaints = browser.new_page(offline=True), []
            page.on("console", lambda message: complaints.append(message.text))
            page.on("pageerror", lambda error: complaints.append(error.message))
            page.on("request", lambda r: r.url[:4] in ("file", "data") or complaints.append(r.url))
            page.goto(path.absolute().as_uri())
            for plot in page.locator(".plot").all():
                plot.locator(".trace :is(path, .point), .hm image").first.wait_for(state="attached")
            assert complaints == []
            return page

        yield opened


def labels(page):
    return [plot.get_attribute("aria-label") for plot in page.locator(".plot").all()]


def test_every_plot_draws_offline_and_users_text_stays_text(tmp_path, browse):
    def curve(params, epoch):
        return healthy(params, epoch) | ({"loss": None} if params["learning_rate"] > 0.02 else {})

    space = SPACE | {MARKUP: [MARKUP, "<b>x</b>", None]}
    location = write(tmp_path, curve, model=None, trainable="toy.py:Toy", space=space)
    page = browse(study.report(location, tmp_path / "report.html"))
    assert len(labels(page)) == 10
    assert {"Parameter importance", "Parallel coordinates", "Timeline of workers"} < {*labels(page)}
    assert "Trials diverge where learning_rate" in page.inner_text("#verdict")
    assert page.locator("a, img").count() == 0
    assert page.locator("th", has_text=MARKUP).count() == 1
    assert "<b>x</b>" in page.locator(".xtick").all_text_contents()
    assert MARKUP[:30] in " ".join(page.locator(".xtitle").all_text_contents())
    for descending in (False, True):
        page.click("th:has-text('learning_rate')")
        rates = list(map(float, page.locator("#leaderboard td:nth-child(6)").all_inner_texts()))
        assert (len(rates), rates) == (60, sorted(rates, reverse=descending))
    page.set_viewport_size({"width": 360, "height": 700})
    page.reload()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_winners_layers_and_mistakes_are_shown_without_the_data(quick, browse):
    (pixels, classes), names = digits(), [MARKUP, *"123456789"]
    images = pixels[:400, ..., 0]
    write_parquet(quick.folder / "data/train.parquet", images, classes[:400], names)
    keys = {"space": {"units": [8, 16]}, "search": {"max_epochs": 2}}
    quick.configure(trainable=None, model="mlp", data={"path": "data", "validation": 0.5}, **keys)
    quick.steps_before_kill = 1
    with pytest.raises(KilledError):
        quick.run()
    assert "recorded when a run ends" in browse(study.report("runs/s")).inner_text("body")
    quick.steps_before_kill = None
    best = quick.run().results[0]
    job = Job(str(quick.study), 2, str(quick.folder / "data"))
    score_winner(job, quick.trials()[best.trial], best.best_epoch)
    shutil.rmtree("data")
    page = browse(study.report("runs/s"))
    assert "Confusion matrix" in labels(page)
    assert sum(int(n or 0) for n in page.locator(".heatmap-label").all_text_contents()) == 200
    assert (
        page.eval_on_selector_all("figure img", "all => all.map(i => i.naturalWidth)") == [8] * 24
    )
    assert page.locator("td[title=Dense]").count() == 3


def test_a_report_replaces_no_file_but_an_earlier_report(tmp_path):
    location = write(tmp_path, lambda params, epoch: {"val_accuracy": None}, trials=2)
    (target := tmp_path / "mine.html").write_text("mine")
    with pytest.raises(study.InputError, match="exists; choose another name, or add --force"):
        study.report(location, target)
    study.report(location, target, force=True)
    assert "No trial has a score yet" in study.report(location, target).read_text()
