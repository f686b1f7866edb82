"""A result that comes in pieces, as one frame."""

from collections.abc import Callable, Iterator
from functools import wraps
from inspect import signature
from typing import ParamSpec

import polars as pl

Options = ParamSpec("Options")


def whole(batches: Callable[Options, Iterator[pl.DataFrame]]) -> Callable[Options, pl.DataFrame]:
    """Makes `NAME` from `NAME_batches`, with the same parameters and help."""

    @wraps(batches)
    def joined(*arguments: Options.args, **options: Options.kwargs) -> pl.DataFrame:
        return pl.concat(batches(*arguments, **options))

    joined.__name__ = joined.__qualname__ = batches.__name__.removesuffix("_batches")
    vars(joined)["__signature__"] = signature(batches).replace(return_annotation=pl.DataFrame)
    return joined
