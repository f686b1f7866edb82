"""Who is told when a dataset's check fails."""

import re

from pydantic import field_validator

from lifecycle_pipeline.model.base import Frozen

MAX_WEBHOOKS = 20


class Notify(Frozen):
    webhook: str

    @field_validator("webhook")
    @classmethod
    def _is_a_variable(cls, written: str) -> str:
        """Whoever knows a webhook's address can post to it."""
        if not re.fullmatch(r"\$\{[A-Za-z_][A-Za-z0-9_]*\}", written):
            raise ValueError(
                'a webhook\'s address is a secret, and is never stored: write "${NAME}", and set that environment '
                "variable where lifecycle runs"
            )
        return written
