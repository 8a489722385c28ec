"""The live page, the report and a notebook, in Chromium."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import plates
from plates.shell.page import explorer
from tests.shell.test_display import HOSTILE

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=30_000)
ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
PHONE = {"width": 360, "height": 700}


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("put chromium on the path")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    """It may meet no error in a script, and may ask for nothing beyond the loopback address."""
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    local = ("http://127.0.0.1:", "data:", "blob:", "file:")
    page.on("request", lambda request: request.url.startswith(local) or faults.append(request.url))
    yield page
    page.close()
    assert not faults


@pytest.fixture
def explore(watch, page):
    def start(name, ready="plates query"):
        page.goto(f"http://127.0.0.1:{watch(name).server_port}/")
        expect(page.locator("#said")).to_contain_text(ready)

    return start


def state(page, node, name):
    return page.locator(f'.card[data-name="{node}"] [title="{name}"]')


def enter(page, form, text):
    page.fill(f"{form} input", text)
    page.press(f"{form} input", "Enter")


def rewrite(name, old, new):
    Path(name).write_text(Path(name).read_text().replace(old, new))


def fits_its_width(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_click_observes_or_intervenes_with_no_new_layout(explore, page):
    files = set(Path().iterdir())
    explore("sprinkler.plate")
    rain, diagram = state(page, "rain", "yes"), page.query_selector("#canvas > svg")
    expect(rain).to_contain_text("0.200")
    state(page, "grass", "wet").click()
    expect(rain).to_contain_text("0.358")  # 0.16038 / 0.44838
    expect(page.locator("#command")).to_have_text("plates query sprinkler.plate 'P(* | grass = wet)'")
    state(page, "sprinkler", "on").click(modifiers=["Shift"])
    expect(rain).to_contain_text("0.216")  # 0.2 × 0.99 / (0.2 × 0.99 + 0.8 × 0.9)
    expect(page.locator(".edge.severed")).to_have_attribute("data-from", "rain")
    page.click("text=Intervene")
    state(page, "sprinkler", "off").click()
    expect(rain).to_have_text("yes1")
    page.click("#clear")
    expect(rain).to_contain_text("0.200")
    assert diagram.evaluate("svg => svg.isConnected") and set(Path().iterdir()) == files


def test_impossible_evidence_is_named_and_can_be_taken_back(explore, page):
    explore("sprinkler.plate")
    enter(page, "#evidence", "rain=no, sprinkler = off")
    expect(state(page, "grass", "dry")).to_have_text("dry1")
    state(page, "grass", "wet").click()
    expect(page.locator("#problem")).to_contain_text("impossible")
    state(page, "grass", "wet").click()
    expect(page.locator("#problem")).to_be_hidden()


def test_sliders_queries_and_a_selected_node(explore, page):
    explore("coin.plate")
    page.get_by_label("Slide alpha").fill("4.5")
    expect(page.locator("#answers")).to_contain_text("Beta(11.5, 5)")
    expect(page.locator(".card")).to_contain_text("0.70 ± 0.11")
    enter(page, "#ask", "E(theta)")
    expect(page.locator("article").first).to_contain_text("0.69697")
    page.click('.node[data-name="theta"]')
    expect(page.locator("#side img")).to_be_visible()
    enter(page, "#value", "0.25")
    expect(page.locator("article").first).to_contain_text("= 0.25")
    expect(page.locator("#story math").first).to_be_visible()


def test_a_derivation_is_stepped_through_on_the_graph(explore, page):
    Path("m.plate").write_text("""
        a ~ Bernoulli(0.3); b ~ Bernoulli(0.2 + 0.5 * a); c ~ Bernoulli(0.6 - 0.5 * a)
        query P(b, c)
    """)
    explore("m.plate")
    page.click("article >> text=Derive")
    expect(page.locator("#side .command")).to_have_text("plates explain m.plate 'P(b, c)'")
    while "sum out" not in page.inner_text("#side h3"):
        page.click("#next")
    expect(page.locator(".node.eliminating")).to_have_attribute("data-name", "a")
    expect(page.locator(".node.involved")).to_have_count(2)
    expect(page.locator(".fill-in")).to_have_count(1)
    expect(page.locator("#side math >> text=∑").first).to_be_visible()
    page.keyboard.press("ArrowRight")
    expect(page.locator('.node[data-name="a"]')).to_have_css("opacity", "0.2")
    page.keyboard.press("Escape")
    expect(page.locator(".eliminated, .fill-in")).to_have_count(0)


def test_a_model_in_symbols_is_derived_though_it_has_no_answer(explore, page):
    Path("m.plate").write_text("var a, b : {0, 1}; factor f = p(a, b)\nquery P(b)")
    explore("m.plate", ready="No posteriors")
    page.click("article >> text=Derive")
    expect(page.locator("#side math").first).to_be_visible()
    expect(page.locator("#problem")).to_be_hidden()


def test_a_fit_has_standard_errors_and_its_values_can_be_used(explore, page):
    Path("m.plate").write_text("""
        param p : unit
        next ~ Bernoulli(p)
        plate n in N { observed x[n] ~ Bernoulli(p) }
        data x = [1, 1, 0, 1]
    """)
    explore("m.plate", ready="No posteriors")
    enter(page, "#ask", "fit()")
    expect(page.locator("article")).to_contain_text("± 0.217")  # √(0.75 × 0.25 / 4)
    expect(page.locator("article .command")).to_have_text("plates fit m.plate")
    page.click("text=Use these values")
    expect(state(page, "next", "1")).to_contain_text("0.750")
    expect(page.locator("#command")).to_contain_text("--set p=0.7")


def test_a_node_has_a_card_in_each_panel(explore, page):
    Path("m.plate").write_text("""
        a ~ Bernoulli(0.3); b ~ Bernoulli(0.2 + 0.5 * a)
        draw a panel "one"; draw b -> a dashed panel "two"
    """)
    explore("m.plate")
    expect(state(page, "b", "1")).to_have_text(["10.350"] * 2)


def test_zoom_and_pan(explore, page):
    explore("sprinkler.plate")
    card = state(page, "sprinkler", "on")
    fitted = card.bounding_box()
    page.click("#zoom-in", click_count=2)
    zoomed = card.bounding_box()
    assert zoomed["width"] == pytest.approx(1.96 * fitted["width"], rel=0.01)
    page.mouse.move(zoomed["x"] + 5, zoomed["y"] + 5)
    page.mouse.down()
    page.mouse.move(zoomed["x"] + 5, zoomed["y"] - 55, steps=6)
    page.mouse.up()
    assert card.bounding_box()["y"] == pytest.approx(zoomed["y"] - 60, abs=2)
    expect(page.locator("#chips button")).to_have_count(0)


def test_a_fault_is_in_sight_above_the_last_good_answer(explore, page):
    explore("coin.plate")
    answers, problem = page.locator("#answers"), page.locator("#problem")
    expect(answers).to_contain_text("Beta(9, 5)")
    page.evaluate("scrollTo(0, 1e6)")
    rewrite("coin.plate", "[1, 1, 0,", "[1, o, 0,")
    expect(problem).to_contain_text("coin.plate:8: x[1]")
    expect(problem).to_be_in_viewport()
    expect(answers).to_have_css("opacity", "0.35")
    expect(answers).to_contain_text("Beta(9, 5)")
    Path("t.csv").write_text("x\n1\nbanana\n")
    rewrite("coin.plate", "data x =", 'data "t.csv" #')
    expect(problem).to_contain_text("t.csv, row 3")
    rewrite("t.csv", "banana", "1")
    expect(answers).to_contain_text("Beta(4, 2)")
    expect(problem).to_be_hidden()


def test_a_slow_answer_fades_the_old_one_and_holds_up_no_save(explore, page, monkeypatch):
    explore("coin.plate")
    article, released, ask = page.locator("article"), threading.Event(), explorer.ask
    expect(article).to_contain_text("Beta(9, 5)")

    def slow(model, *more):
        if "alpha = 3" in model.text:
            released.wait()
        return ask(model, *more)

    monkeypatch.setattr(explorer, "ask", slow)
    try:
        rewrite("coin.plate", "alpha = 2", "alpha = 3")
        expect(article).to_have_css("opacity", "0.35")
        expect(page.locator("#working")).to_be_visible()
        rewrite("coin.plate", "alpha = 3", "alpha = 10")
        expect(article).to_contain_text("Beta(17, 5)")
    finally:
        released.set()


def test_the_command_serves_a_network_file_and_the_page_tells_when_it_stops(folder, page):
    plates.load("sprinkler.plate").save("s.bif")
    command = [sys.executable, "-m", "plates", "watch", "s.bif"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=ENVIRONMENT) as server:
        try:
            page.goto(server.stdout.readline())
            expect(state(page, "grass", "wet")).to_contain_text("0.448")
        finally:
            server.terminate()
    expect(page.locator("#problem")).to_contain_text("has stopped")


def test_labels_stay_text_on_a_dark_phone(explore, page):
    Path("m.plate").write_text(HOSTILE.replace("\x1b[2J<script>", "<img src=x>") + "\nquery P(c)")
    page.set_viewport_size(PHONE)
    page.emulate_media(color_scheme="dark")
    explore("m.plate")
    state(page, "c", "<img src=x>").click()
    expect(page.locator("article")).to_contain_text('given c = "<img src=x>"')
    expect(page.locator("img")).to_have_count(0)
    expect(page.locator("body")).to_have_css("background-color", "rgb(28, 31, 37)")
    assert fits_its_width(page)


def test_the_report_has_every_row_and_prints(cli, page):
    counts = [2, 1] * 10 + [12] * 20
    Path("counts.csv").write_text("x\n" + "\n".join(map(str, counts)))
    cli("run", "hmm.plate", "--data", "counts.csv", "--report", "hmm.html")
    page.set_viewport_size(PHONE)
    page.goto(Path("hmm.html").resolve().as_uri())
    expect(page.locator("header")).to_contain_text("counts.csv")
    expect(page.locator(".source li").first).to_contain_text("# Hidden Markov model")
    expect(page.locator(".source")).to_contain_text('data "counts.csv"')
    expect(page.locator(".source")).not_to_contain_text("11, 13")
    assert fits_its_width(page) and page.locator("#story").evaluate("e => e.scrollWidth <= e.clientWidth")
    sign, index = (part.bounding_box() for part in page.locator("#story munder > *").all())
    assert index["y"] > sign["y"] + 0.9 * sign["height"]  # the product's sign stands over its index
    assert page.locator(".plates-answer img").evaluate("image => image.naturalWidth") > 300
    states = page.locator(".plates-answer details tbody td:last-child")
    assert states.all_text_contents() == ["0"] * 20 + ["1"] * 20
    expect(states.last).to_be_hidden()
    page.locator("text=Derivation").first.click()
    expect(page.locator(".plates-derivation math").first).to_be_visible()
    assert fits_its_width(page)
    page.emulate_media(media="print", color_scheme="dark")
    assert states.last.evaluate("cell => cell.checkVisibility()")
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    expect(page.locator("article td > div").first).to_have_css("border-top-width", "11px")


def test_a_report_s_wide_and_long_tables_stay_within_reach_on_a_phone(cli, page):
    Path("m.plate").write_text(
        """
        param p : unit
        battery : {charged, weakening, exhausted} ~ [0.8, 0.15, 0.05]
        lights ~ Bernoulli(0.1 if battery == exhausted else 0.9)
        plate n in 50 { x[n] ~ Bernoulli(p); y[n] ~ Bernoulli(0.2 + 0.5 * lights) }
        data x = [ONES]
        query P(battery | lights = 0)
        query information(battery)
    """.replace("ONES", "1, 0, " * 24 + "1, 0")
    )
    cli("fit", "m.plate", "--report", "m.html")
    page.set_viewport_size(PHONE)
    page.goto(Path("m.html").resolve().as_uri())
    expect(page.locator("article").first).to_contain_text("± 0.0707")  # √(0.5 × 0.5 / 50)
    page.locator("article").nth(1).get_by_text("Derivation").click()
    lefts = page.locator("table:visible").evaluate_all("all => all.map(t => t.getBoundingClientRect().left)")
    assert min(lefts) >= 0 and fits_its_width(page)
    expect(page.get_by_text("y[49]")).to_be_hidden()
    page.click("text=31 more rows")
    expect(page.get_by_text("y[49]")).to_be_visible()


def test_a_fitted_network_s_report_names_its_table(cli):
    Path("m.plate").write_text("a : {yes, no} ~ table()")
    Path("cases.csv").write_text("a\nyes\nno\nyes\n")
    cli("fit", "m.plate", "--data", "cases.csv", "--report", "m.html")
    assert "data from cases.csv" in Path("m.html").read_text()


@pytest.fixture
def lab(folder):
    """The address of a JupyterLab of our own, with its settings in the folder and its news turned off."""
    pytest.importorskip("jupyterlab")
    homes = {f"JUPYTER_{kind}_DIR": str(folder / "home") for kind in ("CONFIG", "DATA", "RUNTIME")}
    command = [
        sys.executable,
        "-m",
        "jupyterlab",
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
    ]
    command += ["--expose-app-in-browser", "--LabApp.extension_manager=readonly", "--LabApp.news_url=None"]
    command += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    environment = ENVIRONMENT | homes | {"IPYTHONDIR": str(folder / "home")}
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as server:
        try:
            while not (found := list(folder.glob("home/jpserver-*-open.html"))):
                assert server.poll() is None
                time.sleep(0.1)
            details = json.loads(found[0].with_name(f"jpserver-{server.pid}.json").read_text())
            yield f"{details['url']}lab/tree/{{}}?token={details['token']}"
        finally:
            server.send_signal(signal.SIGTERM)


def test_a_notebook_before_and_after_it_is_run(lab, page):
    from nbformat import v4, write

    sources = [
        "import plates\n%load_ext plates\nmodel = plates.load('sprinkler.plate')\nmodel",
        "model.explain('P(rain | grass = wet)')",
        "from IPython.display import Math\nMath(model.explain('P(rain | grass = wet)').latex())",
        "model.story()",
        "%%plate\nx ~ Norml(0, 1)",
        "print('went on')",
    ]
    cells = list(map(v4.new_code_cell, sources))
    cells[0].outputs = [v4.new_output("display_data", plates.load("coin.plate")._repr_mimebundle_())]
    write(
        v4.new_notebook(cells=cells, metadata={"kernelspec": {"name": "python3", "display_name": ""}}),
        "n.ipynb",
    )
    page.set_viewport_size({"width": 1000, "height": 5000})
    page.goto(lab.format("n.ipynb"))
    outputs = page.locator(".jp-Cell .jp-OutputArea")
    expect(outputs.first.locator("img")).to_have_attribute("src", re.compile("^data:image/svg"))  # untrusted
    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.ready")
    page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells').catch(() => {})")
    expect(outputs.nth(4)).to_contain_text("did you mean 'Normal'")
    expect(outputs.nth(1).locator("math >> text=∑").first).to_be_visible()
    expect(outputs.nth(2).locator("mjx-container")).to_be_visible()
    expect(outputs.nth(2).locator('mjx-merror, [style*="color: red"]')).to_have_count(0)
    expect(outputs.nth(3).locator("math").first).to_be_visible()
    expect(outputs.nth(5)).to_be_empty()
