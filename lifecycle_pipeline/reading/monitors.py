"""The reports of sar, mpstat, pidstat, vmstat and nmon, rewritten line for line as tables with tabs."""

import io
import re
from collections.abc import Callable

import polars as pl

from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.reading.columns import Columns
from lifecycle_pipeline.reading.delimited import DelimitedReader
from lifecycle_pipeline.reading.limits import REPORT_BYTES
from lifecycle_pipeline.reading.settling import AmbiguousError
from lifecycle_pipeline.reading.tables import listed_tables
from lifecycle_pipeline.reading.text import Text, split_lines

_LINE = pl.col("text")
_BANNER = r"^\S+ \S+ \((\S+)\)\s+([0-9]{2,4}[-/.][0-9]{2}[-/.][0-9]{2,4})\s"
VMSTAT = r"^(?:.*\n)?\s*r\s+b\s+\w"
_TIME = r"^(?:([0-9]{2}:[0-9]{2}:[0-9]{2}(?: [AP]M)?)|\s*([0-9]{10})|#\s*Time)\s+"
_STAMP = r"\s([0-9]{4}-[0-9]{2}-[0-9]{2} [0-9:]{8})\s*$"


def table_reader(text: Text, columns: Columns) -> DelimitedReader:
    """Any other text is read as it is."""
    opening = text.head[text.start : text.start + 300].decode(errors="replace").lstrip()
    rewrite = next((rewrite for start, rewrite in _REPORTS if re.match(start, opening)), None)
    if not rewrite or columns.options.delimiter or columns.options.columns:
        return DelimitedReader(text)
    if text.size > REPORT_BYTES:
        raise InputError(f"The report is larger than the limit of {REPORT_BYTES:,} bytes.", "Split it by days.")
    lines = split_lines(text.read(text.start, text.size))[0].to_frame("text")
    rewritten = rewrite(lines, columns).fill_null("") + "\n"
    old = text.line_at(text.known) - (text.read(text.known - 1, 1) == b"\n") if text.known else 0
    content = rewritten.str.join("").item().encode()
    known = int(rewritten.head(old).str.len_bytes().sum())
    return DelimitedReader(Text(io.BytesIO(content), len(content), known), is_chosen=rewrite is _nmon)


def _tabbed(cells: pl.Expr) -> pl.Expr:
    return cells.str.strip_chars().str.replace_all(r"\s+", "\t")


def _sysstat(lines: pl.DataFrame, columns: Columns) -> pl.Series:
    """Only the banner has a date. A header follows an empty line, and has the time of the sample before."""
    rest, is_timed = _LINE.str.replace(_TIME, ""), _LINE.str.contains(_TIME)
    is_read = is_timed & ~rest.str.contains("^(LINUX RESTART|COM )")
    has_number = rest.str.contains(r"(^|\s)-?[0-9][0-9.,]*(\s|$)")
    is_header = is_read & ~has_number & ~_LINE.shift(fill_value="").str.contains(r"\S")
    table = lines.with_columns(
        report=_LINE.str.contains(_BANNER).cum_sum(),
        host=_LINE.str.extract(_BANNER, 1).forward_fill(),
        date=_LINE.str.extract(_BANNER, 2).forward_fill(),
        clock=pl.when(is_read).then(_LINE.str.extract(_TIME, 1)),
        cells=_tabbed(rest),
        names=pl.when(is_header).then(_tabbed(rest)).forward_fill(),
        is_row=is_read & ~is_header,
    )
    if not table["is_row"].any() and table["text"].str.contains(r"\s[0-9]+[.,][0-9]{2}\b").any():
        raise InputError("The rows of this report have no times that are known.", "Export it with sadf -d.")
    days = _days_passed().over("report", "names")
    dated = pl.format("{} {}", "date", "clock") + pl.when(days > 0).then(pl.format(" +{}d", days)).fill_null("")
    stamp = pl.coalesce(dated, _LINE.str.extract(_TIME, 2))
    # The last column may be a name with spaces in it.
    parts, last = pl.col("cells").str.split("\t"), pl.col("names").str.count_matches("\t")
    joined = pl.concat_list(parts.list.head(last), parts.list.slice(last).list.join(" ")).list.join("\t")
    cells = pl.when(pl.col("names").str.contains("(?i)(command|device|product)$")).then(joined).otherwise("cells")
    return table.select(
        pl.coalesce(
            pl.when(is_header).then("time\thostname\t" + pl.col("cells")),
            pl.when("is_row").then(pl.concat_str(stamp, "host", cells, separator="\t")),
            pl.when(~is_timed & _LINE.str.contains(r"^\s*[0-9]")).then(_LINE),
        )
    ).to_series()


def _days_passed() -> pl.Expr:
    clock = pl.coalesce(pl.col("clock").str.to_time(each, strict=False) for each in ("%T", "%I:%M:%S %p")).cast(
        pl.Int64
    )
    of_rows, half_a_day = pl.when("is_row").then(clock), 12 * 3600 * 10**9
    before = of_rows.forward_fill().shift().fill_null(clock.drop_nulls().first())
    return (of_rows < before - half_a_day).fill_null(False).cum_sum()


def _vmstat(lines: pl.DataFrame, columns: Columns) -> pl.Series:
    """With -t, whose column has the zone for a name."""
    is_header, stamp = _LINE.str.contains(r"^\s*r\s+b\s"), _LINE.str.extract(_STAMP)
    if not lines.select(stamp.count()).item():
        raise InputError("This report of vmstat has no dates.", "Run vmstat with -t.")
    zone = pl.when(is_header).then(_LINE.str.extract(r"(\S+)\s*$")).forward_fill()
    header = "time\t" + _tabbed(_LINE.str.replace(r"\S+\s*$", ""))
    row = pl.format("{} {}\t{}", stamp, zone, _tabbed(_LINE.str.replace(_STAMP, ""))).fill_null(_LINE)
    return lines.select(pl.when(is_header).then(header).when(~_LINE.str.contains("-memory-")).then(row)).to_series()


def _nmon(lines: pl.DataFrame, columns: Columns) -> pl.Series:
    """Its tables take turns line by line, each under its tag, so only the chosen one is kept."""
    snapshot = _LINE.str.extract(r"^[^,]+,(T[0-9]+),")
    rows = lines.select(
        tag=_LINE.str.extract("^([^,]+),"), snapshot=snapshot, cells=_LINE.str.replace("^[^,]*,[^,]*,", "")
    )
    stamps = rows.filter(tag="ZZZZ").unique("snapshot", keep="last")
    if stamps.height < rows.filter(tag="ZZZZ").height:
        raise InputError("It holds several recordings of nmon.", "Split it before each line AAA,progname.")
    tags = rows.filter(pl.col("snapshot").is_not_null() & (pl.col("tag") != "ZZZZ"))["tag"]
    headers = rows.filter(pl.col("snapshot").is_null() & pl.col("tag").is_in(tags.implode())).unique(
        "tag", maintain_order=True, keep="first"
    )
    if not 0 < (chosen := columns.options.table or 0) <= headers.height:
        listed = listed_tables([tag, *cells.split(",")] for tag, _, cells in headers.rows())
        raise AmbiguousError(
            f"It has {headers.height} tables, each with a header of its own.", listed, ["input.table=NUMBER"]
        )
    host = lines.select(_LINE.str.extract("^AAA,host,([^,]*)").drop_nulls().first().fill_null("")).item()
    stamp = pl.col("snapshot").replace_strict(
        stamps["snapshot"], stamps["cells"].str.replace("(.*),(.*)", "$2 $1"), default=""
    )
    tag, _, names = headers.row(chosen - 1)
    is_row = pl.col("tag").eq_missing(tag) & pl.col("snapshot").is_not_null()
    row = pl.when(is_row).then(stamp + f",{host}," + pl.col("cells"))
    # Hundreds of other lines may stand between a header and its first row.
    header = pl.when(is_row.shift(-1) & ~is_row.cum_max()).then(pl.lit(f"time,hostname,{names}"))
    return rows.select(pl.coalesce(row, header).str.replace_all(",", "\t")).to_series()


_REPORTS: list[tuple[str, Callable[[pl.DataFrame, Columns], pl.Series]]] = [
    (_BANNER, _sysstat),
    (VMSTAT, _vmstat),
    (r"AAA,\w+,", _nmon),
]
