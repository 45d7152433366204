"""Prints the licences of the crates that are linked into the binary, for its packages."""

import json
import subprocess
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LICENCE_PREFIXES = ("licen", "copying", "copyright", "notice")


def cargo(*words: str) -> str:
    return subprocess.check_output(["cargo", *words, "--locked"], cwd=ROOT, text=True)


def main() -> None:
    tree = cargo("tree", "--edges=normal,no-proc-macro", "--prefix=none", "--format={p}")
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()[1:]}
    metadata = json.loads(cargo("metadata", "--format-version=1", "--filter-platform=host-tuple"))
    users_of_text = defaultdict(list)
    print("Leat includes these crates. Their licence texts follow.\n")
    for crate in metadata["packages"]:
        name, version = crate["name"], crate["version"]
        if (name, f"v{version}") in linked:
            print(f"{name} {version}: {crate['license']}")
            # The search goes into directories for the sake of bundled C libraries.
            for path in sorted(Path(crate["manifest_path"]).parent.rglob("*")):
                if path.is_file() and path.name.lower().startswith(LICENCE_PREFIXES):
                    users_of_text[path.read_text(errors="replace").strip()].append(name)
    for text, users in users_of_text.items():
        print(f"\n{'=' * 79}\n{', '.join(sorted(set(users)))}\n\n{text}")


if __name__ == "__main__":
    main()
