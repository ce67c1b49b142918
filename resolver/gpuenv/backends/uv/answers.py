"""What uv has answered a short while ago."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Container
from typing import Any

from gpuenv.backends.cache import Entry
from gpuenv.backends.index.http import Http
from gpuenv.backends.index.lifetime import pages_read_since
from gpuenv.backends.index.pages import lacks_cache_headers
from gpuenv.backends.problems import Unsatisfiable
from gpuenv.backends.uv.messages import BuildNeeded, Result

_URL_THAT_MAY_CHANGE = re.compile(r"://(?!\S*(#sha256=|@[0-9a-f]{40}\b))")


def remembered(question: object, ask: Callable[[], Any], http: Http, read: Container[tuple[str, str]] = ()) -> Any:
    """Return or raise what `ask` does, or what it did for the same question. Its result must be made of JSON's types.

    The answers from a mirror that sends no cache headers last as long as the pages that they rest on, unless the
    question names another source, which may change sooner.

    `read` has the names and versions of the sources whose metadata `ask` gives to uv. They are no part of the
    question: where uv came to an end without one of them, it had no use for it.
    """
    if http.offline or not lacks_cache_headers(http) or _URL_THAT_MAY_CHANGE.search(key := repr(question)):
        return ask()
    cached = Entry("answers", f"uv at {http.config.index_url}: {key}")
    if cached.written_at > pages_read_since(http) and (text := http.freshness.read(cached)):
        failure, answer = json.loads(text)
        try:
            return Result(1, "", failure).output(reached=answer or ()) if failure else answer
        except BuildNeeded as need:
            if (need.name, need.version) not in read:
                raise
    try:
        answer = ask()
    except (Unsatisfiable, BuildNeeded) as error:
        reached = sorted(error.conflict.reached) if isinstance(error, Unsatisfiable) else None
        cached.write_unless_secret(json.dumps([str(error), reached]))
        raise
    cached.write_unless_secret(json.dumps([None, answer]))
    return answer
