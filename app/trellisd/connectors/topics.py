"""MQTT topics with a place for a device's id."""

import re
from urllib.parse import quote

from trellisd.errors import InvalidRequest, shown

DEVICE = "{device}"
_SHARED = re.compile(r"^\$share/[^/]+/")
# Levels, wildcards, the mark of a broker's own topics, and what MQTT does not allow in one.
_NONCHARACTERS = "".join(chr(plane << 16 | low) for plane in range(17) for low in (0xFFFE, 0xFFFF))
_UNSAFE = re.compile(f"^\\$|[%/+#\x00-\x1f\x7f-\x9f\ufdd0-\ufdef{_NONCHARACTERS}]")


class Pattern:
    """As in plant/{device}/data. `{device}` is a level or a part of one."""

    def __init__(self, text: str, option: str) -> None:
        levels = text.split("/")
        misplaced = any(re.search("[+#]", level) and len(level) > 1 for level in levels)
        rest = text.replace(DEVICE, "", 1)
        if not text or misplaced or "#" in levels[:-1] or re.search(r"[{}\x00-\x1f]", rest):
            raise InvalidRequest(
                f"{option} is {shown(text)}. Use a topic such as 'plant/{DEVICE}/data', with "
                f"{DEVICE} at most once, + only as a whole level, and # only as the last."
            )
        self.text = text
        self.filter = "/".join("+" if DEVICE in level else level for level in levels)
        source = re.escape(_SHARED.sub("", text)).replace(re.escape(DEVICE), "([^/]+)")
        source = source.replace(r"\+", "[^/]*").replace(r"/\#", "(?:/.*)?").replace(r"\#", ".*")
        self._match = re.compile(source, re.DOTALL).fullmatch

    def device_in(self, topic: str) -> str | None:
        """None if the topic does not fit, and "" if it names no device."""
        found = self._match(topic)
        return found and "".join(found.groups())


class StateTopics(Pattern):
    """Where a bridge publishes. An id is percent-encoded, so that it stays within its level."""

    def __init__(self, text: str) -> None:
        super().__init__(text, "--out")
        if DEVICE not in text or re.search(r"^\$share/|[+#]", text):
            raise InvalidRequest(
                f"--out is {shown(text)}. Each device's state is retained in a topic of its own, "
                f"so use one such as 'state/{DEVICE}', with no wildcard."
            )

    def of_state(self, device: str) -> str:
        return self.text.replace(DEVICE, _UNSAFE.sub(lambda mark: quote(mark[0], ""), device))

    def of_events(self, device: str) -> str:
        return f"{self.of_state(device)}/events"

    def holds(self, topic: str) -> bool:
        return bool(self.device_in(topic) or self.device_in(topic.removesuffix("/events")))
