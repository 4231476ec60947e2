"""Find the description and the unit of each column among the texts that accompany its name."""

import re
from collections.abc import Mapping, Sequence

from tanoak.tables._parsing.patterns import classify_value

#: Column name -> [description, unit]. Either can be empty.
type ColumnMetadata = dict[str, list[str]]

_UNIT_HEADING = re.compile(r"(?i)(?<![a-z])(units?|uom|eng\W?units?|einheit|unités?|unidad)(?![a-z])|单位")
_DESCRIPTION_HEADINGS = tuple(
    map(
        re.compile, (r"(?i)desc|beschreibung|meaning|definition|描述|说明|含义", r"(?i)label|name|title|名称")
    )
)
_UNIT_SYMBOL = (
    r"[%‰℃℉°$€£¥ÅΩ]|°[cfk]|[kmcµμunghd]?(?:m|g|l|s|w|wh|j|pa|v|a|hz|n|bar[ag]?|mol|va|var|lbs?|gal|t|btu)"
    r"|deg(?:rees?)?(?: ?[cfk])?|[cfk]|psi[agd]?|rpm|pp[mb]|[tk]ph|gpm|s?cfm|(?:in|cm|mm) ?(?:hg|wc|h2o)?"
    r"|ft|db|percent|pct|tons?|tonnes?|h|hrs?|hours?|min|sec|d|days?|weeks?|months?|yrs?|years?"
    r"|usd|eur|gbp|吨|度|米"
)
_UNIT = re.compile(rf"(?i)(?:1/)?(?:{_UNIT_SYMBOL})\^?[23²³]?(?: ?[/·*] ?\S+)?")
_BRACKETED = re.compile(r"(.*?)\s*[(\[（]([^()\[\]（）]+)[)\]）]")


def split_unit(name: str) -> tuple[str, str]:
    """Split a name such as 'Coal flow (t/h)' into its quantity and its unit, which may be empty."""
    match = _BRACKETED.fullmatch(name)
    return (match[1], match[2]) if match and _UNIT.fullmatch(match[2]) else (name, "")


def infer_metadata(names: Sequence[str], attributes: Sequence[tuple[str, Sequence[str]]]) -> ColumnMetadata:
    """Select the descriptions and the units among `attributes`: each a heading and one text per name."""
    units = next((texts for heading, texts in attributes if _UNIT_HEADING.search(heading)), None)
    units = units or next((texts for _, texts in attributes if _has_units(texts)), [""] * len(names))
    others = [(heading, texts) for heading, texts in attributes if texts is not units]
    named = (
        texts for pattern in _DESCRIPTION_HEADINGS for heading, texts in others if pattern.search(heading)
    )
    unnamed = sorted((texts for _, texts in others if _has_descriptions(texts)), key=_count_phrases)
    descriptions = next(named, unnamed[-1] if unnamed else [""] * len(names))
    metadata = {}
    for name, description, unit in zip(names, descriptions, units, strict=True):
        unit = match[2] if (match := _BRACKETED.fullmatch(unit)) and not match[1] else unit
        is_absent = unit in ("-", "–", "/") or _UNIT_HEADING.fullmatch(unit.rstrip(":"))
        if any(entry := [description, "" if is_absent else unit]):
            metadata[name] = entry
    return metadata


def infer_subheader_metadata(names: Sequence[str], rows: Sequence[Sequence[str]]) -> ColumnMetadata:
    """Return the metadata in the `rows` between a header and its data, whose first field may be a heading."""
    attributes = []
    for fields in rows:
        texts = [field.strip() for field in [*fields, *[""] * len(names)][: len(names)]]
        heading = texts[0].rstrip(":")
        if _UNIT_HEADING.fullmatch(heading) or heading.casefold() in ("description", "descriptor"):
            attributes.append((heading, ["", *texts[1:]]))
        else:
            attributes.append(("", texts))
    return infer_metadata(names, attributes)


def merge_metadata(*sources: Mapping[str, Sequence[str]]) -> ColumnMetadata:
    """Combine `sources`. A later description or unit replaces an earlier one, unless it is empty."""
    merged: ColumnMetadata = {}
    for source in sources:
        for name, entry in source.items():
            merged[name] = [new or old for new, old in zip(entry, merged.get(name, ["", ""]), strict=True)]
    return merged


def _has_units(texts: Sequence[str]) -> bool:
    """Return whether at least a third of the non-empty `texts` are known units or are in brackets."""
    texts = [text for text in texts if text.strip("-–/")]
    unit_count = sum(bool(_UNIT.fullmatch(text) or re.fullmatch(r"\[.+\]|\(.+\)", text)) for text in texts)
    return 3 * unit_count >= len(texts) > 0


def _has_descriptions(texts: Sequence[str]) -> bool:
    """Return whether `texts` are mostly distinct, unlike types or status codes, and include phrases."""
    texts = [text for text in texts if text]
    return 2 * len(set(texts)) > len(texts) > 0 and 3 * _count_phrases(texts) >= len(texts)


def _count_phrases(texts: Sequence[str]) -> int:
    return sum((" " in text or not text.isascii()) and classify_value(text) == "text" for text in texts)
