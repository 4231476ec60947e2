"""Missing-value tokens and patterns for numbers and dates. Patterns are valid in `re` and Arrow's RE2."""

import re
from typing import Literal

type ValueKind = Literal["missing", "date", "number", "text"]

#: Missing in any column. "None", "-" and "unknown" are excluded because they are often categories.
MISSING_TOKENS = frozenset(
    {"na", "n/a", "n.a.", "nan", "-nan", "nat", "null", "(null)", "<null>", "<na>", "\\n", "?", "缺失"}
    | {"#n/a", "#na", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
#: Missing only in numeric and date columns, at any frequency: placeholders and process historian statuses.
STATUS_TOKENS = frozenset(
    {"-", "--", "---", "—", "——", "–", ".", "..", "...", "/", "*", "none", "nil", "missing", "unknown", "nd"}
    | {"bad", "bad input", "bad data", "i/o timeout", "no data", "no result", "shutdown", "pt created"}
    | {"calc failed", "comm fail", "scan off", "intf shut", "not connect", "configure", "error", "err"}
    | {"out of serv", "over range", "under range", "arc off-line", "offline"}
    | {"无", "空", "未知", "坏点", "坏值", "缺测", "无数据", "故障"}
)

#: The characters trimmed from both ends of a value.
PADDING = " \t\n\r\0\xa0\u200b\u3000\ufeff"

PLAIN_NUMBER = r"^[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?$"

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_DAY = (
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(?P<first>\d{{4}}|\d\d?|{_MONTH})(?:st|nd|rd|th)?[-/. 年]+"
    rf"(?P<second>\d\d?|{_MONTH})(?:st|nd|rd|th)?[-/., 月]+(?P<third>\d{{4}}|\d\d?)日?"
)
_TIME = (
    r"(?P<meridiem_prefix>上午|下午)? ?(?P<hour>\d\d?)[:时](?P<minute>\d\d?)分?"
    r"(?::?(?P<seconds>\d\d(?:[.,]\d+)?)秒?)? ?(?P<meridiem>am|pm)?"
)
_OFFSET = r" ?(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<offset_hours>\d\d):?(?P<offset_minutes>\d\d)?)?"
#: DATE and TIME_OF_DAY match lower-case input.
DATE = rf"^{_DAY}(?:[ t_,]*{_TIME}{_OFFSET})?$"
TIME_OF_DAY = rf"^{_TIME}$"
#: The end of a timestamp with a time zone or UTC offset; case-insensitive.
ZONED_TIME = r"(?i)\d:\d\d(?:[.,]\d+)? ?(?:am|pm)? ?(?:z|utc|gmt|(?:utc|gmt)?[+-]\d\d(?::?\d\d)?)\s*$"
YEAR_AND_MONTH = r"^((?:19|20)\d\d)[-/年](\d\d?)月?$"
#: 20240131 or 20240131180500, inferred as a date only if the column name indicates one.
COMPACT_DATE = r"^((?:19|20)\d\d)(0[1-9]|1[0-2])([0-3]\d)(?:[ tT]?([0-2]\d)([0-5]\d)([0-5]\d)?)?$"

_NUMBER_PATTERN = re.compile(r"[(+\-−]?[$€£¥]?[.,]?\d[\d.,'\s]*(?:e[+-]?\d+)?[)%-]?|[+-]?inf(?:inity)?")
_DATE_PATTERNS = tuple(map(re.compile, (DATE, TIME_OF_DAY, YEAR_AND_MONTH)))


def classify_value(value: str) -> ValueKind:
    """Return the approximate kind of `value`. Not vectorised, so use it only on samples."""
    text = value.strip().casefold()
    if not text or text in MISSING_TOKENS or text in STATUS_TOKENS:
        return "missing"
    if len(text) < 64 and any(pattern.match(text) for pattern in _DATE_PATTERNS):
        return "date"
    return "number" if _NUMBER_PATTERN.fullmatch(text) else "text"
