import re
import signal
import socket

import pytest

import rltrack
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

    def unfold(self, run_name):
        self.click(f"//a[.='{run_name}']/ancestor::*[@role='gridcell']//button")

    def open_tab(self, name):
        self.click(f"//*[@role='tab'][.='{name}']")

    def open_artifact(self, *path):
        self.open_tab("Artifacts")
        for name in path:
            self.click(f"//*[@data-testid='artifact-tree-node'][contains(., '{name}')]")


PLAYED = "const video = document.querySelector('video'); return video && video.currentTime > 0"


def walk(tour, url):
    tour.browser.get(url)
    tour.unfold("study")
    tour.unfold("trial 0 (study)")
    tour.find("//a[.='seed 1 (study trial 0)']")
    tour.stop("runs")

    tour.click("//a[.='trial 0 (study)']")
    tour.find("//*[contains(text(), 'ppo on CartPole-v1, mean of 2 seeds')]")
    tour.stop("trial")
    tour.open_tab("Model metrics")
    tour.find("//*[@class='js-line'][contains(@d, 'L')]")
    tour.stop("charts")

    tour.browser.get(url)
    tour.click("//a[.='seed 1 (study trial 0)']")
    tour.open_artifact("videos", "final.mp4")
    tour.find("//video")
    tour.browser.execute_script(
        "const v = document.querySelector('video'); v.muted = true; v.play()"
    )
    assert tour.run_script(PLAYED)
    tour.stop("video")

    tour.browser.get(url)
    tour.click("//a[.='study']")
    tour.open_artifact("report.html")
    tour.browser.switch_to.frame(tour.find("//iframe"))
    tour.find("//h3[.='Scores on CartPole-v1']")
    assert tour.run_script("return [...document.images].every(image => image.naturalWidth)")
    assert tour.run_script("return document.querySelector('video').videoWidth") == 600
    tour.stop("report")


@pytest.mark.slow
def test_a_study_in_a_real_browser(mlflow, tmp_path, no_plots):
    with chromium(tmp_path / "profile") as browser:
        config = QUICK | {"loggers": ["mlflow"], "video.episodes": 1, "video.max_frames": 10}
        search = {"trials": 1, "workers": 1, "confirm": {"top": 0}}
        config |= {
            "steps": 300,
            "eval.every": 100,
            "seeds": "0-1",
            "engine": "eager",
            "tune": search,
        }
        rltrack.tune("ppo", "CartPole-v1", name="study", **config)
        server = start("ui", "--port", free_port(), "--no-open")
        try:
            walk(Tour(browser, tmp_path), re.search(r"http\S+", server.stdout.readline())[0])
        finally:
            server.send_signal(signal.SIGINT)
    finish(server)
