"""Between them, these stories hold every use case that changes a store."""

import pytest

from lifecycle_pipeline_tests.soak.stories import (
    ageing,
    databases,
    kafka,
    keeping,
    managing,
    records,
    scanned,
    services,
    stream,
)

STORIES = {
    "ageing": ageing.STORY,
    "managing": managing.STORY,
    "records": records.STORY,
    "keeping": keeping.STORY,
    "stream": stream.STORY,
    "kafka": kafka.STORY,
    "http": services.HTTP,
    "facebook": services.FACEBOOK,
    "twitter": services.TWITTER,
    "youtube": services.YOUTUBE,
    "sqlite": databases.SQLITE,
    "postgresql": databases.POSTGRESQL,
    "cassandra": scanned.CASSANDRA,
    "hbase": scanned.HBASE,
}
MARKED = [pytest.param(name, marks=story.marks) for name, story in STORIES.items()]
