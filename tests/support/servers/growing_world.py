"""A private copy of the loopback world, to which a test adds releases. Its index gives dates, as PyPI does."""

import json
import re
import shutil
from functools import partial

from tests.support.servers.packages import Channel, Index
from tests.support.servers.server import Handler, Server
from tests.support.servers.world import extension_source

TORCH_DAYS = {"1.4.0": "2020-01-15", "1.10.2": "2022-01-27", "2.0.1": "2023-05-08", "2.1.0": "2023-10-04"}
TORCH_DAYS |= {"2.5.1": "2024-10-29", "2.6.0": "2025-01-29", "2.7.1": "2025-06-04", "2.10.0": "2026-01-21"}
TORCH_DAYS |= {"2.11.0": "2026-03-23", "2.16.0": "2026-11-01"}


class DatedHandler(Handler):
    def send_body(self, data, kind):
        if kind != "text/html" or not self.path.startswith("/simple/"):
            return super().send_body(data, kind)
        name, files = self.path.split("/")[2], []
        for link, sha256, filename in re.findall(r'href="(.*?)#sha256=(\w+)">(.*?)<', data.decode()):
            release = name, filename.split("-")[1]
            day, yanked = self.server.days.get(release, "2015-01-01"), self.server.yanked.get(release, False)
            file = {"filename": filename, "url": link, "hashes": {"sha256": sha256}}
            files.append(file | {"upload-time": f"{day}T12:00:00Z", "yanked": yanked})
        data = json.dumps({"meta": {"api-version": "1.0"}, "name": name, "files": files}).encode()
        return super().send_body(data, "application/vnd.pypi.simple.v1+json")


class GrowingWorld(Server):
    def __init__(self, original, folder, cache):
        shutil.copytree(original, folder)
        super().__init__(folder)
        self.RequestHandlerClass = partial(DatedHandler, directory=str(folder))
        self.folder, self.cache = folder, cache
        self.clock_stopped = False
        self.days = {("torch", version): day for version, day in TORCH_DAYS.items()}
        self.yanked = {}
        """The reason for each release that is yanked, by its name and version."""

    def wheel(self, name, version, requires=(), tag="py3-none-any", day="2015-01-01", files=None, home=None):
        Index(self.folder / "simple").add(name, version, requires, tag, files, home)
        self.days[name, version] = day
        self._let_time_pass()

    def sdist(self, name, version):
        Index(self.folder / "simple").add_sdist(name, version, extension_source(name, version))
        self._let_time_pass()

    def conda(self, name, version, **details):
        channel = Channel(self.folder / "conda" / "conda-forge")
        channel.records["linux-64"] = json.loads((channel.folder / "linux-64/repodata.json").read_text())["packages"]
        channel.add(name, version, **details)
        channel.publish()
        self._let_time_pass()

    def _let_time_pass(self):
        if self.clock_stopped:
            return
        for part in ("pages", "answers", "repodata"):
            shutil.rmtree(self.cache / part, ignore_errors=True)
