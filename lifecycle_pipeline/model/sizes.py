"""Counts and numbers of bytes, as people read them."""

from collections.abc import Mapping

# The blocks that DuckDB takes for a table, however few its rows.
LEAST_TABLE_BYTES = 50_000


def size_text(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if abs(size) < 1000:
            return f"{size:.0f} {unit}" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('ch') else 's'}"


def listed_causes(causes: Mapping[str, int]) -> str:
    ranked = sorted(causes.items(), key=lambda cause: -cause[1])
    return "; ".join(f"{cause} ({count:,})" for cause, count in ranked[:20]) + "; …" * (len(ranked) > 20)
