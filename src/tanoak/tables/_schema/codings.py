"""Map the labels of an event, a treatment or a binary outcome, such as dead and alive, to 1 and 0.

A *coding* has the code of each label of a training file. Labels match regardless of case and spacing.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tanoak.tables._diagnostics import format_list, quote_value
from tanoak.tables.options import TableError

type Coding = dict[str, int]

#: The code of a treatment label whose rows are not part of the comparison.
EXCLUDED = -1


def _create_vocabulary(ones: str, zeros: str) -> Coding:
    return {word.strip(): code for code, words in ((1, ones), (0, zeros)) for word in words.split(",")}


_BOOLEANS = _create_vocabulary("1, true, t, yes, y, ja, oui, si, sí, 是", "0, false, f, no, n, nein, non, 否")
_EVENTS = _BOOLEANS | _create_vocabulary(
    "dead, died, death, deceased, event, failed, failure, fail, broken, relapse, relapsed, recurrence, "
    "recurred, progressed, progression, churn, churned, cancelled, canceled, default, defaulted, 死亡, 失效",
    "alive, living, survived, censored, censor, right censored, no event, none, lost, lost to follow up, "
    "withdrawn, running, working, active, ok, suspended, suspension, retained, 存活, 生存, 删失",
)
_TREATMENTS = _BOOLEANS | _create_vocabulary(
    "treated, treatment, treat, intervention, exposed, experimental, active, drug, test, variant, on, "
    "治疗组, 实验组",
    "control, ctrl, placebo, sham, untreated, not treated, no treatment, unexposed, none, baseline, "
    "standard, usual care, holdout, off, 对照, 对照组",
)
_VOCABULARIES = {"event": _EVENTS, "treatment": _TREATMENTS, "target": _EVENTS}
#: In a column with such a name, "yes" probably means that there was no event.
_NEGATED_NAME = re.compile(r"(?i)censored|censoring|alive|surviv(ed|or)|living|active|retained|running")


def learn_event_coding(name: str, labels: Sequence[str], event_values: Sequence[str]) -> Coding:
    """Code an event column. A reversed coding would reverse every result, so it is never guessed."""
    if event_values:
        keys = _match_option("--event-value", event_values, name, labels)
        return {label: int(_get_key(label) in keys) for label in labels}
    codes = [_get_known_code(_EVENTS, label) for label in labels]
    is_negated = _NEGATED_NAME.search(name) and any(_get_key(label) in _BOOLEANS for label in labels)
    if None in codes or is_negated:
        raise TableError(
            f"--event {quote_value(name)} has the values {_format_labels(labels)}, and it is unclear which "
            "mean that the event occurred. Name them with --event-value; the other rows are censored."
        )
    return {label: int(bool(code)) for label, code in zip(labels, codes, strict=True)}


def learn_treatment_coding(
    name: str, labels: Sequence[str], treated: Sequence[str], control: Sequence[str]
) -> Coding:
    """Code a treatment column. If both `treated` and `control` are given, other labels are excluded."""
    ones = _match_option("--treated", treated, name, labels)
    zeros = _match_option("--control", control, name, labels)
    if ones & zeros:
        raise TableError(f"{quote_value(min(ones & zeros))} is in both --treated and --control. Remove one.")
    others = set(map(_get_key, labels)) - ones - zeros
    if not (ones or zeros) and (coding := learn_binary_coding("treatment", labels)):
        return coding
    if not (ones and zeros) and len(others) > 1:
        raise TableError(
            f"--treatment {quote_value(name)} has the values {_format_labels(labels)}, but an effect "
            "compares two. Choose them with --treated and --control."
        )
    codes = dict.fromkeys(others, EXCLUDED if ones and zeros else int(not ones))
    codes |= dict.fromkeys(ones, 1) | dict.fromkeys(zeros, 0)
    return {label: codes[_get_key(label)] for label in labels}


def learn_binary_coding(role: str, labels: Sequence[str]) -> Coding | None:
    """Code two sorted labels by their meaning, or else by their order. Return None if there are more."""
    codes = {_get_key(label): _get_known_code(_VOCABULARIES[role], label) for label in labels}
    if len(codes) > 2 and None in codes.values():
        return None
    # Three arms such as control, placebo and drug are not two.
    if len(codes) > 2 and role == "treatment" and not codes.keys() <= _BOOLEANS.keys():
        return None
    if len(codes) <= 2:
        # An unknown label sorts between a known 0 and a known 1. Numbers such as 1 and 2 keep their order.
        is_numeric = all(re.fullmatch(r"-?[\d.]+(e[+-]?\d+)?", key) for key in codes)
        order = (
            list(codes) if is_numeric else sorted(codes, key=lambda key: {0: 0, None: 1, 1: 2}[codes[key]])
        )
        codes = {key: index for index, key in enumerate(order)}
    return {label: int(bool(codes[_get_key(label)])) for label in labels}


def extend_coding(role: str, name: str, labels: Sequence[str], coding: Coding) -> Coding:
    """Code a later file's `labels`. A synonym, such as 1 for yes, is valid if `coding` is the usual one."""
    vocabulary, known = _VOCABULARIES[role], {_get_key(label): code for label, code in coding.items()}
    is_usual = all(_get_known_code(vocabulary, label) == code for label, code in coding.items())
    is_usual = is_usual and not (role == "event" and _NEGATED_NAME.search(name))
    result = {}
    for label in labels:
        if (
            code := known.get(_get_key(label), _get_known_code(vocabulary, label) if is_usual else None)
        ) is None:
            raise TableError(
                f"The {role} column {quote_value(name)} has the value {quote_value(label)}, but the model "
                f"was fitted on {_format_labels(coding)}. Use those values."
            )
        result[label] = code
    return result


def list_coded_labels(coding: Coding, code: int) -> list[str]:
    """Return one spelling of each label that has `code`."""
    return list({_get_key(label): label for label, value in coding.items() if value == code}.values())


def describe_question(config: Mapping[str, Any]) -> str:
    """Return what a survival or causal model with this `ReadConfig` estimates, or "" for another model."""

    def list_labels(role: str, code: int) -> str:
        return format_list(map(quote_value, list_coded_labels(config["codings"].get(role, {}), code)))

    if config.get("event"):
        event = f"{quote_value(config['event'])} is {list_labels('event', 1)}"
        return f"Task: survival, with {quote_value(config['target'])} as the time until {event}."
    if not config.get("treatment"):
        return ""
    treatment, outcome = quote_value(config["treatment"]), quote_value(config["target"])
    if treated := list_labels("treatment", 1):
        treatment = f"{treatment} being {treated} instead of {list_labels('treatment', 0)}"
    else:
        treatment = f"one more unit of {treatment}"
    if positive := list_labels("target", 1):
        outcome = f"the probability that {outcome} is {positive}"
    return f"Task: the effect of {treatment} on {outcome}."


def _get_key(label: str) -> str:
    return re.sub(r"(?<=[^\W\d])[\s_-]+(?=[^\W\d])", " ", label.strip().casefold()).removesuffix(".0")


def _get_known_code(vocabulary: Coding, label: str) -> int | None:
    # Clinical exports prefix a code, as in "1:DECEASED".
    return vocabulary.get(re.sub(r"^\d: ?", "", _get_key(label)))


def _match_option(option: str, values: Sequence[str], name: str, labels: Collection[str]) -> set[str]:
    """Return the keys that an option selects. A value that is not itself a label is split at its commas."""
    keys = set(map(_get_key, labels))
    parts = [part for value in values for part in ([value] if _get_key(value) in keys else value.split(","))]
    if unknown := [part for part in parts if _get_key(part) not in keys]:
        raise TableError(
            f"{option} {quote_value(unknown[0])} is not a value of {quote_value(name)}, which has "
            f"{_format_labels(labels)}."
        )
    return set(map(_get_key, parts))


def _format_labels(labels: Collection[str]) -> str:
    return format_list(map(quote_value, labels))
