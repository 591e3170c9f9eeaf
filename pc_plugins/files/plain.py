"""Settings as JSON can hold them."""

import json
from collections.abc import Mapping
from typing import Any


def plain(settings: Mapping[str, object]) -> dict[str, Any]:
    """Arrays become lists. Whatever else JSON lacks, such as a function or infinity, becomes text."""

    def convert(value: object) -> object:
        return value.tolist() if hasattr(value, "tolist") else repr(value)

    return json.loads(json.dumps(dict(settings), default=convert), parse_constant=str)
