"""Headless Chromium and Firefox that talk to this machine only."""

import json
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest

from support.processes import wait_until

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
_FIREFOX_OFF = """
    toolkit.telemetry.enabled toolkit.telemetry.unified datareporting.healthreport.uploadEnabled
    datareporting.policy.dataSubmissionEnabled datareporting.usage.uploadEnabled
    app.update.auto app.normandy.enabled app.shield.optoutstudies.enabled browser.search.update
    extensions.update.enabled extensions.systemAddon.update.enabled extensions.blocklist.enabled
    extensions.getAddons.cache.enabled media.gmp-manager.updateEnabled media.gmp-provider.enabled
    network.captive-portal-service.enabled network.connectivity-service.enabled
    browser.safebrowsing.malware.enabled browser.safebrowsing.phishing.enabled
    browser.safebrowsing.downloads.enabled browser.safebrowsing.blockedURIs.enabled
    browser.region.update.enabled browser.newtabpage.enabled browser.topsites.contile.enabled
    dom.push.connection.enabled network.prefetch-next
"""
_FIREFOX = dict.fromkeys(_FIREFOX_OFF.split(), False) | {
    "app.update.disabledForTesting": True,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "browser.region.network.url": "",
    "browser.startup.page": 0,
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "marionette.port": 0,
}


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


class Marionette:
    """Firefox's own protocol, which needs no driver. The methods are named as Selenium's are."""

    def __init__(self, stream):
        self._stream = stream
        self._read()
        self._call("NewSession")

    def get(self, url):
        self._call("Navigate", url=url)

    def execute_script(self, script):
        return self._call("ExecuteScript", script=script, args=[])["value"]

    def _call(self, command, **parameters):
        message = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        *_, error, result = self._read()
        assert not error, error
        return result

    def _read(self):
        size = b""
        while (byte := self._stream.read(1)) != b":":
            assert byte, "Firefox has closed the connection"
            size += byte
        return json.loads(self._stream.read(int(size)))


@contextmanager
def firefox(profile, origin):
    """`origin` is that of the MLflow server which it will visit."""
    if not (browser := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("firefox is not on PATH")
    profile.mkdir()
    prefs = (f'user_pref("{key}", {json.dumps(value)});\n' for key, value in _FIREFOX.items())
    (profile / "user.js").write_text("".join(prefs))
    # Without the second, a release build ignores the pref that turns remote settings off.
    variables = {"MOZ_CRASHREPORTER_DISABLE": "1", "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"}
    command = [browser, "--headless", "--no-remote", "--marionette", "--profile", str(profile)]
    port = profile / "MarionetteActivePort"
    with subprocess.Popen(command, env=os.environ | variables | {"HOME": str(profile)}) as process:
        try:
            wait_until(lambda: port.exists() and port.read_text(), process)
            address = ("127.0.0.1", int(port.read_text()))
            with socket.create_connection(address, 300) as link, link.makefile("rwb") as stream:
                session = Marionette(stream)
                session.get(f"{origin}/health")
                session.execute_script(_NO_ASSISTANT)
                yield session
        finally:
            process.terminate()
