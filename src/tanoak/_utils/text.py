"""Text formatting for messages."""


def format_count(count: int, noun: str) -> str:
    """Return '1 row' or '2,000 rows'."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
