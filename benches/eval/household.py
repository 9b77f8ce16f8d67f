"""A simulated household behind the real definitions of six MCP servers, and multi-step tasks for it.

As a program, it is one of those servers on stdio: household.py TOOL_SET SERVER RECORD.
"""

import json
import sys
from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath

from server import Json, serve_stdio
from tasks import Task

# The servers of each catalog size. `None` is all of them.
CATALOGS: dict[int, list[str] | None] = {17: ["files", "time", "fetch"], 63: None}

FILES = {
    "/srv/home/shopping.txt": "milk\neggs\nrye bread\n",
    "/srv/home/wifi.txt": "Network: Birch\nPassword: tulip-4471\n",
    "/srv/home/trip.txt": "We fly to Lisbon on 14 May. The hotel is the Miradouro.\n",
    "/srv/home/links.txt": "Pool hours: https://pool.example/hours\n",
    "/srv/home/bills/gas.txt": "Gas: 84 euros, due on 3 March\n",
    "/srv/home/recipes/soup.txt": "Lentil soup: simmer for 35 minutes.\n",
}
PAGES = {
    "pool.example/hours": "The pool opens at 6:45 and closes at 21:00.",
    "bins.example/dates": "Paper is collected on Thursday. Glass is collected on Monday.",
    "library.example/news": "The library has a new branch in Elm Street. " + "It lends books and games. " * 100,
    "school.example/term": "The term ends on 9 July. " + "The week has trips and sports. " * 80,
}
GRAPH = [{"name": "Anna", "entityType": "person", "observations": ["is allergic to walnuts"]}]


def list_directory(arguments: Json) -> str:
    directory = PurePosixPath(arguments["path"])
    paths = [
        PurePosixPath(path).relative_to(directory).parts for path in FILES if directory in PurePosixPath(path).parents
    ]
    entries = sorted({f"[{'DIR' if len(parts) > 1 else 'FILE'}] {parts[0]}" for parts in paths})
    return "\n".join(entries) or FILES[arguments["path"]]


def search_files(arguments: Json) -> str:
    return "\n".join(path for path in FILES if fnmatch(path, f"*{arguments['pattern']}*")) or "No matches found"


def write_file(arguments: Json) -> str:
    FILES[arguments["path"]] = arguments["content"]
    return f"Successfully wrote to {arguments['path']}"


def move_file(arguments: Json) -> str:
    FILES[arguments["destination"]] = FILES.pop(arguments["source"])
    return f"Successfully moved {arguments['source']} to {arguments['destination']}"


def get_current_time(arguments: Json) -> str:
    time = {"timezone": arguments["timezone"], "datetime": "2027-03-02T17:25:00", "day_of_week": "Tuesday"}
    return json.dumps(time, indent=2)


def read_file(arguments: Json) -> str:
    return FILES[arguments["path"]]


def read_page(arguments: Json) -> str:
    return PAGES[arguments["url"].partition("://")[2]]


# Any other tool only confirms its call.
HANDLERS: dict[str, Callable[[Json], str]] = {
    "read_file": read_file,
    "read_text_file": read_file,
    "list_directory": list_directory,
    "list_directory_with_sizes": list_directory,
    "directory_tree": list_directory,
    "list_allowed_directories": lambda _: "Allowed directories:\n/srv/home",
    "search_files": search_files,
    "write_file": write_file,
    "move_file": move_file,
    "create_directory": lambda arguments: f"Successfully created directory {arguments['path']}",
    "get_file_info": lambda arguments: f"size: {len(read_file(arguments))}\nmodified: 2027-02-11\nisFile: true",
    "get_current_time": get_current_time,
    "convert_time": lambda arguments: json.dumps({"source": arguments["time"], "target": "23:40"}, indent=2),
    "fetch": read_page,
    "browser_navigate": read_page,
    "search_nodes": lambda _: json.dumps({"entities": GRAPH, "relations": []}, indent=2),
    "git_status": lambda _: "On branch main\nChanges not staged for commit:\n\tmodified:   index.html",
    "git_log": lambda _: "Commit: 4f2a91c\nAuthor: Anna\nMessage: Add the menu page",
}

# Tools that serve a task equally well are recorded under one name.
ALIASES = {"read_file": "read_text_file", "browser_navigate": "fetch", "list_directory_with_sizes": "list_directory"}

READ, WRITE = "read_text_file", "write_file"

# Each needs several tools, in one turn or over two.
TASKS = {
    "seen": [
        Task(
            "Read /srv/home/wifi.txt and write the password to /srv/home/key.txt.",
            calls=[(WRITE, {"content": ".*tulip.*"})],
        ),
        Task(
            ("List the files in /srv/home/bills.", "Read /srv/home/bills/gas.txt. How much is due?"), "84", [(READ, {})]
        ),
        Task(
            ("Read /srv/home/trip.txt.", "What time is it in Europe/Lisbon now?"),
            "17:25|5:25",
            [("get_current_time", {})],
        ),
        Task(
            ("What time is it in Asia/Tokyo?", "Write that time to /srv/home/time.txt."),
            calls=[(WRITE, {"content": ".*:25.*"})],
        ),
        Task(
            ("What is in /srv/home/shopping.txt?", "Rename that file to /srv/home/groceries.txt."),
            calls=[("move_file", {"source": "/srv/home/shopping.txt"})],
        ),
        Task(
            ("Read /srv/home/links.txt.", "Fetch https://pool.example/hours. When does it close?"),
            "21:00|9:00|9 PM",
            [("fetch", {})],
        ),
    ],
    "unseen": [
        Task(
            "Fetch https://bins.example/dates and save the text to /srv/home/bins.txt.",
            calls=[(WRITE, {"content": ".*Thursday.*"})],
        ),
        Task(
            "Create the directory /srv/home/old and move /srv/home/trip.txt to /srv/home/old/trip.txt.",
            calls=[("create_directory", {}), ("move_file", {"destination": "/srv/home/old/trip.txt"})],
        ),
        Task("Search /srv/home for the file soup.txt, read it, and tell me how long to simmer.", "35", [(READ, {})]),
        Task(
            "Read /srv/home/links.txt, fetch the link in it, and tell me when the pool opens.", "6:45", [("fetch", {})]
        ),
        Task(
            "Get the current time in Europe/Oslo and write it to /srv/home/now.txt.",
            calls=[(WRITE, {"content": ".*:25.*"})],
        ),
        Task(
            ("Fetch https://bins.example/dates. When is glass collected?", "Write that day to /srv/home/glass.txt."),
            calls=[(WRITE, {"content": ".*Monday.*"})],
        ),
        Task(
            ("What is the current time in America/Lima?", "List the files in /srv/home/recipes."),
            "soup",
            [("list_directory", {})],
        ),
        Task(
            ("List the directory /srv/home.", "Read /srv/home/wifi.txt. What is the password?"),
            "tulip-4471",
            [(READ, {})],
        ),
        Task(
            ("Show me /srv/home/bills/gas.txt.", "Move it to /srv/home/paid.txt."),
            calls=[("move_file", {"destination": "/srv/home/paid.txt"})],
        ),
        Task(
            ("Which hotel is in /srv/home/trip.txt?", "Create the directory /srv/home/lisbon."),
            calls=[("create_directory", {"path": "/srv/home/lisbon"})],
        ),
        Task(
            ("List the files in /srv/home/recipes.", "Fetch https://school.example/term. When does the term end?"),
            "9 July|July 9",
            [("fetch", {})],
        ),
        Task(
            ("Read /srv/home/shopping.txt.", "Convert 15:40 from Europe/Lisbon to Asia/Manila."),
            "23:40|11:40",
            [("convert_time", {})],
        ),
    ],
}


def list_servers(tool_set: Path, tool_count: int) -> dict[str, list[str]]:
    """Returns the script and arguments of each server in the catalog of `tool_count` tools."""
    names = CATALOGS[tool_count] or json.loads(tool_set.read_text())["servers"]
    return {name: ["household.py", str(tool_set.resolve()), name] for name in names}


def serve(tools: list[Json], record: Path) -> None:
    read_only_names = {tool["name"] for tool in tools if tool["annotations"].get("readOnlyHint")} | set(ALIASES)

    def call_tool(name: str, arguments: Json) -> Json:
        try:
            text, failed = HANDLERS.get(name, lambda _: "Done.")(arguments), False
        except (KeyError, TypeError, AttributeError) as error:
            text, failed = f"not found or invalid: {error}", True
        entry = {"name": ALIASES.get(name, name), "arguments": arguments, "failed": failed}
        with record.open("a") as file:
            print(json.dumps(entry | {"writes": name not in read_only_names}), file=file)
        return {"content": [{"type": "text", "text": text}], "isError": failed}

    # The simulated results are text only.
    serve_stdio([{name: value for name, value in tool.items() if name != "outputSchema"} for tool in tools], call_tool)


if __name__ == "__main__":
    serve(json.loads(Path(sys.argv[1]).read_text())["servers"][sys.argv[2]], Path(sys.argv[3]))
