"""An age that is given as an argument."""

from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.periods import Age


def age_given(text: object, advice: str) -> Age:
    try:
        return Age.parse(text)
    except ValueError as error:
        problem = str(error)
        raise InputError(problem if problem.endswith((".", "?")) else f"{problem}.", advice) from None
