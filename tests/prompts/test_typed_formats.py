"""Schemas, choices and tools as people type and paste them."""

import json

import pytest

from workbench.errors import WorkbenchError
from workbench.prompts.formats import TypedFormat, read_choices, read_regex, read_schema, read_typed_tools
from workbench.prompts.messages import Tool

# Its fields are named as the wrappers are, and must not be taken for them.
SCHEMA = {"type": "object", "properties": {"schema": {"type": "string"}, "json_schema": {"type": "string"}}}
NAMED = {"name": "answer", "strict": True, "schema": SCHEMA}
WRAPPED = {"type": "json_schema", "json_schema": NAMED}


@pytest.mark.parametrize(
    "document",
    [SCHEMA, NAMED, WRAPPED, {"type": "json_schema", **NAMED}, {"model": "m", "response_format": WRAPPED}],
)
def test_a_schema_is_found_in_any_of_openais_wrappers(document):
    assert read_schema(json.dumps(document)).schema == SCHEMA


def test_a_code_fence_around_it_is_ignored():
    assert read_schema(f"```json\r\n{json.dumps(SCHEMA)}\r\n```\r\n").schema == SCHEMA


def test_json_object_is_any_object():
    assert read_schema('{"type": "json_object"}').schema == {"type": "object"}


@pytest.mark.parametrize(
    "text", ["yes\nno, thanks", " yes \r\n\r\nno, thanks\r\nyes\r\n", '[\n "yes",\n "no, thanks"\n]']
)
def test_choices(text):
    assert read_choices(text).choices == ("yes", "no, thanks")


def test_brackets_and_spaces_can_be_what_is_meant():
    assert read_choices("[yes]\n[no]").choices == ("[yes]", "[no]")
    assert read_regex(" a+ \r\n").regex == " a+ "


@pytest.mark.parametrize(
    "document", [[{"name": "f"}], {"type": "function", "function": {"name": "f"}}, {"tools": [{"name": "f"}]}]
)
def test_tools_come_listed_alone_or_in_a_request(document):
    assert read_typed_tools(json.dumps(document)) == (Tool("f"),)


@pytest.mark.parametrize(
    ("kind", "text", "named"),
    [
        ("schema", " ", "empty"),
        ("schema", '{\n  "type": "object"\n  "title": ""}', "line 3, column 3"),
        ("schema", '{"city": "Oslo"}', "not a schema"),
        ("schema", '{"type": "json_schema", "json_schema": {"name": "answer"}}', "not a schema"),
        ("schema", '["a"]', "not a schema"),
        ("schema", '{"type": "number", "minimum": NaN}', "impossible number"),
        ("schema", "[" * 9999, "64 levels"),
        ("regex", "\n", "empty"),
        ("choices", "yes, no", "line of its own"),
        ("choices", '["yes", 1]', "list of texts"),
        ("choices", "", "one on each line"),
    ],
)
def test_a_mistake_is_named(kind, text, named):
    with pytest.raises(WorkbenchError, match=named):
        TypedFormat(kind, text).read()
