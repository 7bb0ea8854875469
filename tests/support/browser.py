"""Headless Chromium that talks to this machine only."""

import os
import shutil
from contextlib import contextmanager

import pytest

_FLAGS = [
    "--headless",
    "--window-size=1500,950",
    "--no-first-run",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
# MLflow would open its assistant's panel, which has its server look for models to chat with.
_NO_ASSISTANT = "localStorage.setItem('mlflow.assistant.fab.autoOpenedOnFirstLoad_v1', 'true')"


@contextmanager
def chromium(profile):
    browser, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (browser and driver):
        pytest.skip("chromium and chromedriver are not on PATH")
    os.environ |= {"SE_AVOID_STATS": "true", "SE_OFFLINE": "true"}
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in [*_FLAGS, f"--user-data-dir={profile}", *(["--no-sandbox"] if is_root else [])]:
        options.add_argument(flag)
    # Given a driver's path, Selenium does not run its manager, which downloads things.
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as session:
        session.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": _NO_ASSISTANT})
        yield session
