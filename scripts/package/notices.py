#!/usr/bin/env python3
"""Prints the licence notices of the crates in the programs: `notices.py TARGET`. Each distinct text stands once."""

import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

LICENCE_FILE = re.compile(r"(UN)?LICEN[CS]E|COPYING|COPYRIGHT|NOTICE", re.I)
RULE = "=" * 100


def cargo(*arguments: str) -> str:
    command = ["cargo", *arguments, "--locked", "--all-features"]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def main(target: str) -> None:
    # The metadata also holds crates that no feature of ours turns on; the tree does not.
    tree = cargo("tree", "--target", target, "--edges=normal,no-proc-macro", "--prefix=none", "--format={p}")
    linked = {" ".join(line.split()[:2]) for line in tree.splitlines()[1:]}
    holders: dict[str, list[str]] = defaultdict(list)

    print("flybridge and vision-mcp contain these Rust crates. The licence files that they ship follow the list.")
    print("This software is based in part on the work of the Independent JPEG Group.\n")
    for crate in json.loads(cargo("metadata", "--format-version=1", "--filter-platform", target))["packages"]:
        name = f"{crate['name']} v{crate['version']}"
        if name not in linked:
            continue
        if not crate["license"]:
            sys.exit(f"notices: {name} declares no licence")
        print(f"{name}: {crate['license']}", *filter(None, [crate["repository"]]), sep="  ")
        for file in sorted(Path(crate["manifest_path"]).parent.rglob("*")):
            if file.is_file() and LICENCE_FILE.match(file.name):
                holders[file.read_text(errors="replace").strip()].append(f"{name} ({file.name})")

    for text, names in holders.items():
        print("", RULE, *names, RULE, text, sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
