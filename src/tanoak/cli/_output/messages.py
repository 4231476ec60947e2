"""Rewrite library messages to name command-line options instead of Python parameters."""

import dataclasses
import re

from tanoak.cli._options.forest import PARAMETER_NAMES, ForestOptions, format_flag

_FOREST_FLAGS = {
    PARAMETER_NAMES.get(field.name, field.name): format_flag(field.name)
    for field in dataclasses.fields(ForestOptions)
} | {"contamination": "--contamination"}
_SAME_NAMES = (
    "check_on",
    "depth",
    "event",
    "float32",
    "groups",
    "horizon",
    "numeric",
    "output",
    "sample_rows",
    "skip_unlabelled",
    "threshold",
    "time",
    "top",
    "treatment",
    "tree",
)
_WORKFLOW_FLAGS = {"coverage": "--interval", "test_path": "--test", "times": "--at"} | {
    name: format_flag(name) for name in _SAME_NAMES
}


def translate_parameter_names(message: str) -> str:
    """Replace the parameter names in `message` with their flags."""
    message = re.sub(
        r"The '(\w+)' parameter of \w+",
        lambda match: (_WORKFLOW_FLAGS | _FOREST_FLAGS).get(match[1], match[0]),
        message,
    )
    # Only a leading `name=value` is translated, since the rest can quote the user's data.
    if (match := re.match(r"(\w+)=(?:True|'([^']*)'|(\S+))", message)) and match[1] in _WORKFLOW_FLAGS:
        message = (
            " ".join(filter(None, [_WORKFLOW_FLAGS[match[1]], match[2], match[3]])) + message[match.end() :]
        )
    if "device='" in message:
        message = re.sub(r"\b(device|algorithm|criterion)='(\w+)'", r"--\1 \2", message)
    message = message.replace(
        "use estimate_average_effect(target='overlap')", "use the overlap-weighted average"
    )
    return message.replace("monotonic_cst", "--monotonic")
