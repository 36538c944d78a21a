"""The ways in which a request can ask for a reply's format: OpenAI's, vLLM's, SGLang's and llama-server's."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from workbench.prompts.request import InvalidRequestError, ReplyFormat

Schema = dict[str, Any]
_ANY_OBJECT = {"type": "object"}


class NamedSchema(BaseModel):
    """Its `name`, `description` and `strict` change nothing: a schema is always enforced."""

    definition: Schema = Field(alias="schema")


class ResponseFormat(BaseModel):
    type: Literal["text", "json_object", "json_schema", "regex", "choice"]
    json_schema: NamedSchema | None = None
    definition: Schema | None = Field(None, alias="schema")
    """Beside `type`, where the Responses protocol and llama-server have it."""
    regex: str | None = None
    choices: list[str] = []

    def read(self) -> ReplyFormat | None:
        schema = self.json_schema.definition if self.json_schema else self.definition
        match self.type:
            case "text":
                return None
            case "json_object":
                return ReplyFormat(schema=schema or _ANY_OBJECT)
            case "json_schema":
                return ReplyFormat(schema=schema)
            case "regex":
                return ReplyFormat(regex=self.regex)
            case "choice":
                return ReplyFormat(choices=tuple(self.choices))


class StructuredOutputs(BaseModel):
    """vLLM's option."""

    model_config = ConfigDict(extra="forbid")

    definition: Schema | None = Field(None, alias="json")
    json_object: bool | None = None
    regex: str | None = None
    choice: list[str] | None = None

    def read(self) -> ReplyFormat:
        schema = _ANY_OBJECT if self.json_object else self.definition
        return ReplyFormat(schema=schema, regex=self.regex, choices=tuple(self.choice or ()))


class FormatOptions(BaseModel):
    response_format: ResponseFormat | None = None
    structured_outputs: StructuredOutputs | None = None
    json_schema: Schema | None = None
    guided_json: Schema | None = None
    regex: str | None = None
    guided_regex: str | None = None
    guided_choice: list[str] | None = None

    def reply_format(self) -> ReplyFormat | None:
        asked = [form for form in self._formats() if form]
        if len(asked) > 1:
            raise InvalidRequestError("The reply's format is given twice. Keep only {name}.", name="response_format")
        return asked[0] if asked else None

    def asks_for_text(self) -> bool:
        """Saying `{"type": "text"}` sets aside the operator's default format, which saying nothing does not."""
        return None in self._formats()

    def _formats(self) -> list[ReplyFormat | None]:
        formats = [option.read() for option in (self.response_format, self.structured_outputs) if option]
        formats += [ReplyFormat(schema=one) for one in (self.json_schema, self.guided_json) if one is not None]
        formats += [ReplyFormat(regex=one) for one in (self.regex, self.guided_regex) if one is not None]
        if self.guided_choice is not None:
            formats.append(ReplyFormat(choices=tuple(self.guided_choice)))
        return formats
