"""API keys, and what each kind may do."""

import hashlib
import hmac
from typing import Literal, get_args

from starlette.types import Scope

from trellisd.service.config import Config
from trellisd.service.http.problems import Forbidden

Right = Literal["send", "read", "write"]
Rights = frozenset[Right]

ALL_RIGHTS: Rights = frozenset(get_args(Right))
_WORDS = {"send": "send readings and open streams", "read": "read"}


class Keys:
    def __init__(self, config: Config) -> None:
        kinds: list[tuple[list[str], Rights]] = [
            (config.api_keys, ALL_RIGHTS),
            (config.ingest_keys, frozenset(["send"])),
            (config.read_keys, frozenset(["read"])),
        ]
        self._known = [(_digest(key.encode()), rights) for keys, rights in kinds for key in keys]
        self.required = bool(self._known)

    def rights(self, key: bytes) -> Rights:
        """Compares digests, and all of them, so that timing tells nothing of any key."""
        digest = _digest(key)
        found = [rights for known, rights in self._known if hmac.compare_digest(digest, known)]
        return frozenset().union(*found)

    def may_send(self, key: bytes) -> bool:
        return "send" in self.rights(key)

    def of_caller(self, scope: Scope) -> Rights:
        """By the request's header. A stranger has none."""
        if not self.required:
            return ALL_RIGHTS
        scheme, _, key = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
        return self.rights(key.strip()) if scheme.lower() == b"bearer" else frozenset()


def forbidden(rights: Rights) -> Forbidden:
    """For a key that is known, but of the wrong kind."""
    may = " and ".join(words for right, words in _WORDS.items() if right in rights)
    return Forbidden(f"This key may only {may}. Use one from TRELLISD_API_KEYS.")


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()
