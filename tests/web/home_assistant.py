"""What Home Assistant 2026.12's `llama_cpp` integration sends, in the shapes that its source gives them."""

TEXT, COUNT = {"type": "string"}, {"type": "integer", "minimum": 0}
PLACE = {"name": TEXT, "area": TEXT, "floor": TEXT}
OPTIONS = {"max_tokens": 3000, "top_p": 1.0, "temperature": 0.7, "user": "01K0CONVERSATION"}


def tool(name, description, properties, **rules):
    parameters = {"type": "object", "properties": properties, "additionalProperties": False, **rules}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def formatted(name):
    return TEXT | {"format": name}


TIMER = tool(
    "intent__HassStartTimer",
    "Starts a new timer",
    {"hours": COUNT, "minutes": COUNT, "seconds": COUNT, "name": TEXT, "conversation_command": TEXT},
    anyOf=[{"required": ["hours"]}, {"required": ["minutes"]}, {"required": ["seconds"]}],
)
# A script that is exposed to Assist, with one field for each kind of selector.
SCRIPT_FIELDS = {
    "lamp": formatted("entity_id"),
    "lamps": {"type": "array", "items": formatted("entity_id")},
    "colour": {"type": "array", "items": {"type": "number"}, "minItems": 3, "maxItems": 3, "format": "RGB"},
    "rooms": {"type": "array", "items": TEXT | {"enum": ["hall", "den"]}, "uniqueItems": True},
    "scene": TEXT | {"enum": []},
    "at": formatted("time"),
    "day": formatted("date"),
    "country": formatted("ISO 3166-1 alpha-2"),
    "message": formatted("jinja2"),
    "backup": TEXT | {"pattern": "^(?:\\/backup|\\w+)$"},
    "data": {"type": "object", "additionalProperties": True},
}
TOOLS = [
    tool("intent__HassTurnOn", "Turns on a device", PLACE | {"domain": {"type": "array", "items": TEXT}}),
    tool("light__HassLightSet", "Sets a light", PLACE | {"color": {}, "brightness": COUNT | {"maximum": 100}}),
    tool("homeassistant__GetLiveContext", "Gives the devices' states", {}),
    TIMER,
    tool("script__evening", "Prepares the evening", SCRIPT_FIELDS, required=["lamp"]),
]
