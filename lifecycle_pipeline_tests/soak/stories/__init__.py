"""Between them, these stories hold every use case that changes a store."""

from lifecycle_pipeline_tests.soak.stories import ageing, databases, kafka, keeping, managing, records, services, stream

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
}
