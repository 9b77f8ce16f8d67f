"""A stdio MCP server with made-up tools, which records each call as a line of JSON: server.py TOOL_SET RECORD."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

from documents import FILES

Json = dict[str, Any]
KINDS: dict[str, type | tuple[type, ...]] = {"string": str, "integer": int, "number": (int, float), "boolean": bool}


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: str
    """Such as `city days:integer unit:c|f`. All are required, and are strings unless marked."""
    result: str | Callable[..., object]
    writes: bool = False

    def schema(self) -> Json:
        properties: Json = {}
        for name, _, kind in (parameter.partition(":") for parameter in self.parameters.split()):
            choices = kind.split("|")
            properties[name] = {"type": "string", "enum": choices} if "|" in kind else {"type": kind or "string"}
        return {"type": "object", "properties": properties, "required": list(properties)}

    def run(self, arguments: Json) -> str:
        """As lenient as the usual servers: a number may come as a string, and unknown arguments are ignored."""
        values = []
        for name, rule in self.schema()["properties"].items():
            if name not in arguments:
                raise ValueError(f"{name} is required")
            value = arguments[name]
            if isinstance(value, str) and rule["type"] != "string":
                value = json.loads(value)
            if not isinstance(value, KINDS[rule["type"]]) or value not in rule.get("enum", [value]):
                raise ValueError(f"{name} must fit {json.dumps(rule)}")
            values.append(value)
        result = self.result.format(*values) if isinstance(self.result, str) else self.result(*values)
        return result if isinstance(result, str) else json.dumps(result)


def among(known: Json) -> Callable[[str], object]:
    def find(asked: str) -> object:
        for key, value in known.items():
            if key.lower() in asked.lower():
                return value
        raise ValueError(f"{asked} was not found")

    return find


WEATHER = {"Oslo": "4 C, snow", "Lima": "23 C, fog", "Cairo": "31 C, sunny", "Perth": "27 C, windy"}
CONTACTS = {
    "Mara": {"email": "m.voss@example.com", "phone": "555-0142", "city": "Lima"},
    "Tomas": {"email": "treyes@example.com", "phone": "555-0177", "city": "Oslo"},
}
ORDERS = {
    "1041": {"status": "shipped", "item": "kettle", "carrier": "Northpost", "tracking": "NP7731", "total": 48},
    "2210": {"status": "delayed", "item": "toaster", "carrier": "Swiftbox", "tracking": "SB2958", "total": 65},
}


def book(guests: int, meal: str) -> Json:
    return {"booked": meal, "guests": guests, "waiter": "Ottilie", "table": 10 + guests, "code": f"K{guests * 137}"}


FEW = [
    Tool("get_weather", "Get the current weather in a city.", "city", among(WEATHER)),
    Tool("find_contact", "Get a person's email address, phone and city.", "name", among(CONTACTS)),
    Tool("get_order", "Get the details of an order.", "order_id:integer", lambda id: among(ORDERS)(str(id))),
    Tool("read_file", "Read a text file.", "path", among(FILES)),
    Tool("send_email", "Send an email to an address.", "address text", "Sent to {}.", True),
    Tool("book_table", "Book a restaurant table.", "guests:integer meal:lunch|dinner", book, True),
]

SOME = [
    *FEW,
    Tool("get_stock_price", "Get the share price of a company.", "company", "{}: 73.25 USD"),
    Tool("get_flight_status", "Get the status of a flight.", "flight", "{} is boarding at gate 46."),
    Tool("set_thermostat", "Set the target temperature of the heating.", "degrees:number", "Set to {}.", True),
    Tool("lock_door", "Lock a door of the house.", "door", "Locked: {}.", True),
    Tool("play_music", "Play a song, an album or an artist.", "query", "Playing {}.", True),
    Tool("set_timer", "Start a countdown timer.", "minutes:integer", "Timer set for {} minutes.", True),
    Tool("add_to_shopping_list", "Add an item to the shopping list.", "item", "Added {}.", True),
    Tool("get_battery_level", "Get the battery charge of a device.", "device", "{}: 62 percent"),
    Tool("get_disk_usage", "Get the used disk space of a host.", "host", "{}: 81 percent used"),
    Tool("restart_service", "Restart a system service.", "service", "Restarted {}.", True),
    Tool("get_air_quality", "Get the air quality index of a city.", "city", "{}: index 57"),
    Tool("get_account_balance", "Get the balance of a bank account.", "account", "{}: 934 EUR"),
    Tool("switch_light", "Switch the light of a room on or off.", "room state:on|off", "{} light is {}.", True),
    Tool("order_taxi", "Order a taxi to a destination.", "destination", "A taxi to {} is on its way.", True),
]


def managing(noun: str) -> list[Tool]:
    """The tools that a business system has for one kind of record."""
    one = f"{noun}_id:integer"
    return [
        Tool(f"get_{noun}", f"Get one {noun} by its id.", one, noun + " {}: open, owner Priya"),
        Tool(f"list_{noun}s", f"List all {noun}s.", "", f"{noun} 1, {noun} 2"),
        Tool(f"create_{noun}", f"Create a new {noun}.", "title", f"Created {noun} 3.", True),
        Tool(f"rename_{noun}", f"Change the title of one {noun}.", f"{one} title", "Renamed.", True),
        Tool(f"delete_{noun}", f"Delete one {noun} for good.", one, "Deleted.", True),
    ]


NOUNS = "invoice ticket project customer contract report meeting campaign supplier shipment"
NOUNS += " refund coupon survey lead quote asset budget milestone webhook dashboard"
ALL = SOME + [tool for noun in NOUNS.split() for tool in managing(noun)]
TOOL_SETS = {"few": FEW, "some": Random(1).sample(SOME, len(SOME)), "all": Random(1).sample(ALL, len(ALL))}


def call(tools: list[Tool], name: str, arguments: Json, record: Path) -> Json:
    tool = next((tool for tool in tools if tool.name == name), None)
    try:
        if tool is None:
            raise ValueError(f"unknown tool {name}")
        text, failed = tool.run(arguments), False
    except ValueError as error:
        text, failed = str(error), True
    with record.open("a") as file:
        entry = {"name": name, "arguments": arguments, "failed": failed, "writes": bool(tool and tool.writes)}
        print(json.dumps(entry), file=file)
    return {"content": [{"type": "text", "text": text}], "isError": failed}


def answer_request(request: Json, listed: list[Json], run: Callable[[str, Json], Json]) -> Json:
    reply: Json = {"jsonrpc": "2.0", "id": request["id"]}
    match request["method"]:
        case "initialize":
            info = {"name": "fixture", "version": "1"}
            reply["result"] = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
        case "ping":
            reply["result"] = {}
        case "tools/list":
            reply["result"] = {"tools": listed}
        case "tools/call":
            reply["result"] = run(request["params"]["name"], request["params"].get("arguments") or {})
        case _:
            reply["error"] = {"code": -32601, "message": "Method not found"}
    return reply


def serve_stdio(listed: list[Json], run: Callable[[str, Json], Json]) -> None:
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            print(json.dumps(answer_request(request, listed, run)), flush=True)


def serve(tools: list[Tool], record: Path) -> None:
    listed = [{"name": t.name, "description": t.description, "inputSchema": t.schema()} for t in tools]
    serve_stdio(listed, lambda name, arguments: call(tools, name, arguments, record))


if __name__ == "__main__":
    serve(TOOL_SETS[sys.argv[1]], Path(sys.argv[2]))
