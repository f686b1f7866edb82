"""The tables of catalog.sqlite, which `schema/` describes. Each is written by the module of its name alone.

A function that takes a `Writer` works on the store at once, or on a commit's `ledger` when that commit does.
"""

from . import aged_records as aged_records
from . import archives as archives
from . import backups as backups
from . import batches as batches
from . import commits as commits
from . import corrections as corrections
from . import cycles as cycles
from . import datasets as datasets
from . import definitions as definitions
from . import deletions as deletions
from . import erasures as erasures
from . import exports as exports
from . import field_sets as field_sets
from . import histories as histories
from . import kept_files as kept_files
from . import load_runs as load_runs
from . import loads as loads
from . import log as log
from . import lost_keys as lost_keys
from . import notifications as notifications
from . import positions as positions
from . import published as published
from . import redefined_fields as redefined_fields
from . import rejected_files as rejected_files
from . import resent_records as resent_records
from . import rule_states as rule_states
from . import segments as segments
from . import source_states as source_states
from . import statistics as statistics
from . import tables as tables
from . import users as users
