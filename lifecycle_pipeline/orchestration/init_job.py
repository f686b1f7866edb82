"""The job that turns a file into a definition, for the operator to look over and apply."""

import glob

import dagster as dg
from pydantic import Field

from lifecycle_pipeline.model.advice import Action, Advice, spelled
from lifecycle_pipeline.model.errors import InputError, LifecycleError
from lifecycle_pipeline.orchestration.blueprint import Blueprint
from lifecycle_pipeline.orchestration.links import launchpad
from lifecycle_pipeline.orchestration.use_cases import Outcome, beside, use_case_job
from lifecycle_pipeline.store.home import Store


class InitConfig(dg.Config):
    file: str = Field(description="A file, folder or pattern on the store's machine. It becomes the dataset's source.")
    name: str | None = Field(None, description="The dataset's name. By default, the file's.")
    set: list[str] | None = Field(None, description="Keys of the dataset, such as ['timezone=Europe/Brussels'].")


def init(store: Store, config: InitConfig) -> Outcome:
    """Infers a definition from a file, and links to it in the launchpad of apply_definitions. It changes nothing."""
    from lifecycle_pipeline.actions.defining.init import ChoiceError, parse_settings, proposed
    from lifecycle_pipeline.actions.defining.init_text import commented

    if not config.file:
        raise InputError("'file' is empty.", "Give the path of a file with time-stamped rows.")
    path = beside(store, config.file)
    source = {"kind": "files", "path": glob.escape(str(path)) if path.exists() else str(path)}
    given = config.set or []
    try:
        proposal = proposed(path, config.name, {"sources": [source]} | parse_settings(given))
    except LifecycleError as error:
        if isinstance(error, ChoiceError):
            choices = [part for choice in error.choices for part in (" or ", Action(set=[*given, *choice]))]
            advice: Advice = ("Launch it again with ", *choices[1:], ".")
        else:
            text = spelled(error.next_steps, "dagster").replace("--set", "set:").replace("--name", "name:")
            advice = (f"{text} To go on, add to ", Action(set=given), ".")
        # Later lines quote the file, and Dagster stores none of its rows.
        problem = error.problem.splitlines()[0] if isinstance(error, InputError) else error.problem
        raise InputError(problem, advice) from None
    text = "\n".join(commented(proposal, for_terminal=False)) + "\n"
    return Outcome(text, {"Look it over and apply it": launchpad("apply_definitions", {"yaml": text})})


def build(blueprint: Blueprint) -> dg.Definitions:
    return dg.Definitions(jobs=[use_case_job(init, blueprint, creates_store=True)])
