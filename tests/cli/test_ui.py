import os
import re
import signal
import socket
import subprocess
import sys

import pytest

import rltrack
from rltrack.integrations.mlflow.ui import save_runs_view
from rltrack.media import layout
from rltrack.storage.home import Home
from support import QUICK
from support.browser import chromium
from support.ports import free_port
from support.processes import finish, start
from support.records import store_run


def test_without_runs_or_a_free_port_it_says_so(cli, mlflow):
    assert "There are no runs" in cli("ui", code=2).stderr
    store_run("run", [1.0])
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "is in use" in cli("ui", "--port", taken.getsockname()[1], code=2).stderr


def test_with_a_server_of_ones_own_it_links_there_without_the_password(cli, monkeypatch):
    store_run("run", [1.0])
    server = f"127.0.0.1:{free_port()}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ann:hunter2@{server}")
    url = cli("ui", "--json").data["url"]
    assert url == f"http://{server}/#/experiments?workflowType=machine_learning"


class Tour:
    """Clicks through MLflow's UI, and leaves a screenshot of each stop in `folder`."""

    def __init__(self, browser, folder):
        from selenium.common import InvalidElementStateException, StaleElementReferenceException
        from selenium.webdriver.support.wait import WebDriverWait

        self.browser, self.folder = browser, folder
        still_drawing = [InvalidElementStateException, StaleElementReferenceException]
        self.until = WebDriverWait(browser, 120, 0.2, still_drawing).until

    def find(self, xpath):
        return self.until(lambda browser: browser.find_element("xpath", xpath))

    def click(self, xpath):
        self.until(lambda _: self.find(xpath).click() or True)

    def run_script(self, script):
        return self.until(lambda browser: browser.execute_script(script))

    def stop(self, name):
        self.browser.save_screenshot(self.folder / f"{name}.png")

    def play(self):
        self.find("//video")
        self.browser.execute_script(
            "const v = document.querySelector('video'); v.muted = true; v.play()"
        )
        assert self.run_script(PLAYED)

    def unfold(self, run_name):
        self.click(f"//a[.='{run_name}']/ancestor::*[@role='gridcell']//button")

    def open_tab(self, name):
        self.click(f"//*[@role='tab'][.='{name}']")

    def open_artifact(self, *path):
        self.open_tab("Artifacts")
        for name in path:
            self.click(f"//*[@data-testid='artifact-tree-node'][contains(., '{name}')]")


PLAYED = "const video = document.querySelector('video'); return video && video.currentTime > 0"
ROWS = "//*[@role='row'][.//*[contains(@col-id, 'objective')][@role='gridcell']]"


def see_the_runs(tour, url, study):
    tour.browser.get(url)
    score = tour.find("//*[@role='gridcell'][contains(@col-id, 'score')]")
    assert float(score.text[:5]) == pytest.approx(study.score, abs=0.1)
    tour.unfold("study")
    tour.unfold("trial 0 (study)")
    tour.find("//a[.='seed 1 (study trial 0)']")
    tour.stop("runs")

    tour.click("//a[.='trial 0 (study)']")
    tour.find("//*[contains(text(), 'ppo on CartPole-v1, mean of 2 seeds')]")
    tour.open_tab("Model metrics")
    tour.find("//*[@class='js-line'][contains(@d, 'L')]")
    tour.stop("charts")
    tour.open_artifact("videos", "final.mp4")
    tour.play()


def see_the_trials(tour, url, study):
    tour.browser.get(url)
    tour.find("//*[.='3 matching runs']")
    tour.find("//*[@role='columnheader'][contains(., 'agent.lr')]")
    tour.find("//*[@role='gridcell'][.='winner']")
    rows = sorted(tour.browser.find_elements("xpath", ROWS), key=lambda row: row.location["y"])
    cells = [row.find_element("xpath", ".//*[contains(@col-id, 'objective')]") for row in rows]
    best_first = sorted(study.trials.value, reverse=True)
    assert [float(cell.text[:5]) for cell in cells] == pytest.approx(best_first, abs=0.1)
    tour.stop("trials")


def see_the_winner(tour, url):
    tour.browser.get(url)
    tour.find("//strong[starts-with(., 'The winner is ')]")
    tour.find("//p[contains(., 'The winner has agent.lr = ')]")
    assert "study/value" not in tour.find("//body").text
    tour.stop("study")
    tour.browser.get(tour.find("//a[.='The winner on video']").get_attribute("href"))
    tour.play()

    tour.browser.get(url)
    tour.browser.get(tour.find("//a[.='The report']").get_attribute("href"))
    tour.browser.switch_to.frame(tour.find("//iframe"))
    tour.find("//th[.='mean return over training']")
    tour.find("//th[.='mean final return']")
    assert tour.run_script("return [...document.images].every(image => image.naturalWidth)")
    assert tour.run_script("return document.querySelector('video').videoWidth") == 600
    tour.stop("report")
    tour.browser.switch_to.default_content()


def copy_the_load_code(tour, url):
    tour.browser.get(url)
    tour.open_artifact("model")
    tour.find("//*[contains(text(), 'runs:/')]")
    tour.browser.get(re.sub(r"/runs/\w+", "/models", url))
    tour.click("//a[contains(., ' best')]")
    tour.find("//a[.='model/test_return'] | //*[text()='model/test_return']")
    code = tour.find("//code[contains(., 'load_model')]").get_attribute("textContent")
    tour.stop("model")
    return code


def see_on_a_phone(tour, page):
    phone = {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": True}
    tour.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    tour.browser.get(page.as_uri())
    assert tour.run_script("return document.documentElement.scrollWidth") == 390
    widths = tour.run_script("return [...document.images].map(image => image.width)")
    assert min(widths) / (72 * layout.WIDTH) >= 1  # so that 9-point text is 9 pixels high


@pytest.mark.slow
def test_a_study_in_a_real_browser(mlflow, tmp_path, workers_skip_plots):
    with chromium(tmp_path / "profile") as browser:
        config = QUICK | {"loggers": ["mlflow"], "video.episodes": 1, "video.max_frames": 10}
        search = {"trials": 3, "workers": 1, "objective": "auc", "pruner": "none"}
        search |= {"space": {"agent.lr": "log(1e-3, 1e-1)"}, "confirm": {"top": 0}}
        config |= {"steps": 300, "eval.every": 100, "seeds": "0-1", "engine": "eager"}
        config |= {"agent.n_steps": 64, "agent.n_epochs": 1}
        study = rltrack.tune("ppo", "CartPole-v1", name="study", tune=search, **config)
        runs_view = save_runs_view(Home().path, mlflow.get_run(study.run_id).info.experiment_id)
        server, tour = start("ui", "study", "--port", free_port()), Tour(browser, tmp_path)
        try:
            url, trials_url = (re.search(r"http\S+", server.stdout.readline())[0] for _ in range(2))
            base = url.partition("#")[0]
            see_the_runs(tour, base + runs_view, study)
            see_the_trials(tour, trials_url, study)
            see_the_winner(tour, url)
            script = [sys.executable, "-c", copy_the_load_code(tour, url)]
            subprocess.run(script, env=os.environ | {"MLFLOW_TRACKING_URI": base}, check=True)
            see_on_a_phone(tour, study.folder / "report.html")
        finally:
            server.send_signal(signal.SIGINT)
    finish(server)
