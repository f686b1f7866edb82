"""What a column's name says of its values."""

import re
import unicodedata
from functools import lru_cache

_TIME = (
    "timestamp datetime date ts t epoch stamp clock when at created updated modified unixtime unix dt day "
    "datum zeit zeitstempel zeitpunkt uhrzeit tijd tijdstip fecha hora heure horodatage horodate dato tid czas "
    "дата время 时间 時間 日期 日時 日付 時刻 시간 날짜"
)
_POINTS = "start end begin event create created creation update updated date unix epoch log sample local utc"
_DURATIONS = (
    "cpu processor user system sys kernel privileged idle wait elapsed response total up down run running busy "
    "exec execution processing service io gc real wall life hold active avg mean min max"
)
_AFTER_A_TIME = "s sec secs seconds ms millis milliseconds us micros ns nano nanos utc gmt local iso"
_ID = (
    "id ids uid gid pid tid sid uuid guid code codes status substatus port zip postcode plz ean sku isbn imei iccid "
    "key flag flags flg version no nr phone vlan serial"
)
_NUMBERED_THINGS = "account build customer flight invoice order ticket"
_SERIES = (
    "sensor channel station device node host server rack slot room site machine probe instance shard partition "
    "meter inverter turbine logger gateway plant building"
)
# Codes also where they have a point, as 1.10 has.
DOTTED = "version ver firmware fw revision id code"
ROW_NUMBER = "# record row index idx seq sequence line"
PROSE = "message msg comment comments description note notes text remark remarks reason error details body"
CALENDAR = "year month day hour minute weekday week quarter"
COUNT = "v val value values count total sum amount quantity qty errors requests packets"
MEASURE = (
    f"{COUNT} reading avg mean min max price cost bytes size kb mb gb "
    "ms seconds duration elapsed latency delay taken temp temperature humidity rh pressure load usage used free util "
    "percent pct rate speed power energy kwh wh volume voltage current mem memory"
)
EVENT = (
    "amount price quantity qty order transaction invoice customer level severity message msg event action request "
    "method url path status latency elapsed duration"
)
_ENDS_OF_IDS = re.compile(
    r"^id[._]|(user|host|item|session|device|customer|order|node|job|sensor)id$|(code|flg|konto|nummer)$"
    r"|(account|card|meter|order|phone|reference|serial|station|sensor|device|channel|unit|part)[ _]?num(ber)?$"
)


@lru_cache(maxsize=8192)
def words_of(name: str) -> tuple[str, ...]:
    """Without what stands in brackets at its end, such as a unit."""
    bare = re.sub(r"(?<=.)\s*[(\[][^()\[\]]*[)\]]\s*$", "", unicodedata.normalize("NFKC", name))
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", bare)
    return tuple(re.findall(r"[^\W\d_]+", parted.casefold()))


def ends_in(name: str, words: str) -> bool:
    return bool(found := words_of(name)) and found[-1] in words.split()


def mentions(name: str, words: str) -> bool:
    return not set(words_of(name)).isdisjoint(words.split())


def names_an_id(name: str) -> bool:
    return ends_in(name, _ID) or name.lower() in _NUMBERED_THINGS.split() or bool(_ENDS_OF_IDS.search(name.lower()))


def names_a_series(name: str) -> bool:
    return len(words_of(name)) < 3 and ends_in(name, _SERIES) and not mentions(name, f"{MEASURE} per")


def names_a_time(name: str, *, surely: bool = False) -> bool:
    """`reading_time` may be a time or a duration, `start_time` is surely a time, and `cpu_time` is none."""
    words = list(words_of(name))
    while words[1:] and words[-1] in _AFTER_A_TIME.split():
        words.pop()
    if not words:
        return False
    if words[-1] in _TIME.split() or re.search("(timestamp|datetime|(?<!up)date|datum|时间|日期)$", words[-1]):
        # In "Bytes per day", "Files created" or the name of a host, these are no names of the column.
        counts = words[-1] in ("created", "updated", "modified") and "".join(words[-2:-1]).endswith("s")
        return len(words) == 1 or not (counts or words[-1] in ("t", "day", "clock", "unix"))
    if words[-1].endswith("time"):
        kind = words[-1].removesuffix("time") or "".join(words[-2:-1])
        return kind in ("", *_POINTS.split()) or not (surely or kind in _DURATIONS.split() or "%" in name)
    return not surely and len(words) < 4 and words[0] in ("date", "timestamp", "datetime", "datum", "fecha")
