from markdown_it import MarkdownIt

from lifecycle_pipeline.orchestration.markdown import wrapping


def test_a_long_path_can_break_and_is_copied_as_it_is():
    path = "see /srv/meters_of_the_north/*incoming*/[2024]!/<b>_older_files_</b>/" + "x" * 70 + "\\/*.csv now"
    parts = MarkdownIt().parseInline(wrapping(path))[0].children
    assert {part.type for part in parts} == {"text", "image"}
    assert "".join(part.content for part in parts) == path
    assert max(len(word) for part in parts for word in part.content.split()) <= 32
