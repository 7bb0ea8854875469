"""An env and plugins that refuse to work without their real secrets."""

import uuid
import zipfile
import zlib
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import gymnasium

from rltrack import Logger, Options, option
from support.envs import Dial
from support.plugins import PlainAgent

MARK = "s3cr3t".upper()  # a run keeps this file, which must not pass for a leak
MAP = "http://h:80/map@2x.png"


def new_secret():
    """One that no earlier test has taught this process to hide, and that proves itself whole."""
    return _signed(uuid.uuid4().hex)


def check(secret):
    if secret != _signed(secret[len(MARK) : -8]):
        raise PermissionError(f"{secret} is not the real secret")


def _signed(body):
    return f"{MARK}{body}{zlib.crc32(body.encode()):08x}"


def url_with_secrets():
    return f"sim://ann:{new_secret()}@sim:80/a@b?token={new_secret()}&level=1"


def holders(folder):
    """The files under `folder` with a secret in any byte, or in any member of an archive."""

    def contents(path):
        yield path.read_bytes()
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                yield from map(archive.read, archive.namelist())

    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    found = (path for path in files if any(MARK.encode() in one for one in contents(path)))
    return [path.relative_to(folder).as_posix() for path in found]


class Locked(Dial):
    def __init__(self, api_key=None, url=None, image=MAP, blabs_above=None, **kwargs):
        super().__init__(**kwargs)
        assert api_key or url
        assert image == MAP
        if api_key:
            check(api_key)
        if url:
            check(urlsplit(url).password)
            check(parse_qs(urlsplit(url).query)["token"][0])
        self.blab = blabs_above is not None and self.level > blabs_above and f"{api_key!r} {url}"

    def respond(self, action):
        if self.blab and self.lifetime == 20:
            raise ConnectionError(f"refused {self.blab}")
        return super().respond(action)


class Gate(gymnasium.Wrapper):
    def __init__(self, env, password):
        super().__init__(env)
        check(password)


class Licensed(PlainAgent):
    class Config(PlainAgent.Config):
        code: str = option(..., "Named like no secret", secret=True, max_length=60)

    def __init__(self, config, task):
        super().__init__(config, task)
        check(config.code)
        self.headers = {"code": f"Bearer {config.code}"}

    def act(self, obs):
        check(self.headers["code"].removeprefix("Bearer "))
        return super().act(obs)


class Courier(Logger):
    """Notes each run that ends in ./delivered.txt. While ./down exists, it fails."""

    class Config(Options):
        stamp: str = option(..., "Named like no secret", secret=True)

    def start(self):
        check(self.config.stamp)
        if Path("down").exists():
            raise ConnectionError(f"refused {self.config.stamp}")

    def finish(self, status, error):
        with Path("delivered.txt").open("a") as file:
            file.write(f"{self.run.name} {status}\n")
