"""What a page or a download says, read without a browser."""

import csv
import html
import io
import re


def text_of(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).split())


def table_of(answer):
    """Its rows, each by the columns' names."""
    assert answer.status_code == 200, text_of(answer.text)
    rows = re.findall(r"<tr>(.*?)</tr>", answer.text, re.DOTALL)
    cells = [list(map(text_of, re.findall(r"<t[hd][ >].*?</t[hd]>", row, re.DOTALL))) for row in rows]
    return [dict(zip(cells[0], row, strict=True)) for row in cells[1:]]


def csv_of(answer):
    assert answer.headers["content-type"].startswith("text/csv"), text_of(answer.text)
    return list(csv.DictReader(io.StringIO(answer.text)))


def link_to(answer, text):
    found = [href for href, own in re.findall(r'<a [^>]*?href="(.*?)".*?>(.*?)</a>', answer.text) if own == text]
    return answer.url.join(html.unescape(found[0])) if found else None


def all_pages(client, address, onward):
    rows = []
    while address:
        rows += table_of(answer := client.get(address))
        address = link_to(answer, onward)
    return rows
