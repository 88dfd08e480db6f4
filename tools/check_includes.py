"""Checks that each folder of src/ includes only the folders that it builds on."""

import re
import sys
from pathlib import Path

# The relation is transitive. docs/internals/architecture.md says what each folder is for.
BUILDS_ON: dict[str, list[str]] = {
    "base": [],
    "ir": ["base"],
    "formats": ["ir"],
    "reference": ["ir"],
    "index": ["ir"],
    "passes": ["index", "reference", "machine"],
    "plan": ["base"],
    "machine": ["plan"],
    "kernel": ["index", "plan"],
    "stages": ["kernel", "machine"],
    "fusion": ["stages"],
    "device": ["machine"],
    "tune": ["device"],
    "compiler": ["passes", "fusion", "tune"],
    "runtime": ["device"],
    "api": ["compiler", "runtime", "formats"],
    "cli": ["api"],
    "pjrt": ["api"],
}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')
SUFFIXES = {".cpp", ".h", ".cuh", ".inc"}


def visible_from(layer: str) -> set[str]:
    return {layer}.union(*map(visible_from, BUILDS_ON[layer]))


def violations(source: Path) -> list[str]:
    found = []
    for file in sorted(path for path in source.rglob("*") if path.suffix in SUFFIXES):
        layer = file.relative_to(source).parts[0]
        if layer not in BUILDS_ON:
            found.append(f"{file}: {layer} is not in the table of tools/check_includes.py")
            continue
        hidden = BUILDS_ON.keys() - visible_from(layer)
        for number, line in enumerate(file.read_text(encoding="utf-8").splitlines(), 1):
            if not (match := INCLUDE.match(line)):
                continue
            parts = Path(match[1]).parts
            if ".." in parts:
                found.append(f"{file}:{number}: name {match[1]} by its path from src/")
            elif parts[0] in hidden:
                found.append(f"{file}:{number}: {layer} does not build on {parts[0]}")
    return found


def main() -> int:
    if len(sys.argv) != 2 or not Path(sys.argv[1]).is_dir():
        print("usage: check_includes.py SOURCE_FOLDER", file=sys.stderr)
        return 2
    found = violations(Path(sys.argv[1]))
    for violation in found:
        print(violation)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
