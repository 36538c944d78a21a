"""Checking a finished reply against its format and its tools, for whatever a grammar or a server cannot guarantee."""

from workbench.engines.contract import InvalidReplyError
from workbench.engines.reply import Completion
from workbench.messages import Message
from workbench.prompts.request import ChatRequest


def check_reply(request: ChatRequest, reply: Completion) -> None:
    from workbench.engines.schema_check import first_fault  # a server that holds no reply to a schema does without it

    schemas = {tool.name: tool.parameters or {} for tool in request.tools}
    for call in reply.tool_calls:
        if call.name not in schemas:
            raise InvalidReplyError("The model called {tool}, which is not among the tools.", tool=call.name[:128])
        if fault := first_fault(call.arguments or "{}", schemas[call.name]):
            raise InvalidReplyError(
                "The model's call to {tool} breaks its schema at {name}: {reason}. Ask again, or simplify that part.",
                tool=call.name,
                name=fault.field,
                reason=fault.reason,
            )
    form = request.format
    if not form or reply.tool_calls:
        return
    if form.schema is not None and (fault := first_fault(reply.text, form.schema)):
        raise _breaks_format(fault.field, fault.reason)
    if form.choices and not {reply.text, reply.text.strip()}.intersection(form.choices):
        raise _breaks_format("$", Message("it is none of the choices"))


def _breaks_format(field: str, reason: Message | str) -> InvalidReplyError:
    return InvalidReplyError(
        "The model's reply breaks its format at {name}: {reason}. Ask again, or simplify that part.",
        name=field,
        reason=reason,
    )
