"""Writes a CycloneDX SBOM and the third parties' licences. Arguments: Ramet's version, and a directory."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote


@dataclass(frozen=True, order=True)
class Part:
    kind: str
    name: str
    version: str
    # Empty for a package of the base template, which holds their licences itself.
    directory: str = ""
    qualifiers: str = ""

    def component(self) -> dict[str, str]:
        purl = f"pkg:{self.kind}/{quote(self.name)}@{quote(self.version)}{self.qualifiers}"
        return {"type": "library", "name": self.name.removeprefix("debian/"), "version": self.version, "purl": purl}

    def licences(self) -> str:
        names = ("LICENSE", "LICENCE", "COPYING", "NOTICE", "PATENTS")
        files = sorted(file for file in Path(self.directory).iterdir() if file.is_file() and file.name.upper().startswith(names))
        if not files:
            sys.exit(f"{self.name} has no licence in {self.directory}")
        return "".join(f"\n==== {self.name} {self.version}: {file.name} ====\n\n{file.read_text(errors='replace')}" for file in files)


def rows(*command: str, **env: str) -> list[list[str]]:
    output = subprocess.check_output(command, text=True, env=os.environ | env)
    return [line.split("\t") for line in output.splitlines() if line]


def go_modules() -> Iterator[Part]:
    [version], [root] = rows("go", "env", "GOVERSION", "GOROOT")
    yield Part("golang", "stdlib", version, root)
    line = "{{with .Module}}{{.Path}}\t{{.Version}}\t{{.Dir}}{{end}}"
    clients = [(system, ".", "./cmd/ramet") for system in ("darwin", "windows")]
    for system, module, programs in [("linux", ".", "./cmd/..."), ("linux", "gvisor", "./sentry"), *clients]:
        for name, version, directory in rows("go", "list", "-C", module, "-deps", "-f", line, programs, GOOS=system):
            if name.split("/")[0] != "ramet":
                yield Part("golang", name, version, directory)


def dashboard_packages() -> Iterator[Part]:
    web = Path("internal/api/dashboard/web")
    for name in json.loads((web / "package.json").read_text())["dependencies"]:
        directory = web / "node_modules" / name
        yield Part("npm", name, json.loads((directory / "package.json").read_text())["version"], str(directory))


def template_packages() -> Iterator[Part]:
    line = "${Package}\t${Version}\t${Architecture}\t${source:Package}@${source:Version}\n"
    for name, version, architecture, source in rows("ramet", "run", "--", "dpkg-query", "--show", "--showformat", line):
        yield Part("deb", f"debian/{name}", version, qualifiers=f"?arch={architecture}&upstream={quote(source)}")


PREFACE = """Ramet's programs contain the following. Its copy of gVisor is changed, by the patches in Ramet's source.

The base template is made of Debian's packages. Each has its licence in the template, at /usr/share/doc/PACKAGE/copyright.
The SBOM names the source of each, which https://snapshot.debian.org serves.
"""


def main(version: str, directory: str) -> None:
    parts = sorted({*go_modules(), *dashboard_packages(), *template_packages()})
    sbom = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.5",
        "version": 1,
        "metadata": {"component": {"type": "application", "name": "ramet", "version": version, "licenses": [{"license": {"id": "Apache-2.0"}}]}},
        "components": list({component["purl"]: component for component in map(Part.component, parts)}.values()),
    }
    Path(directory, "sbom.cdx.json").write_text(json.dumps(sbom, indent=1) + "\n")
    licences = dict.fromkeys(part.licences() for part in parts if part.directory)
    Path(directory, "third-party-licences.txt").write_text(PREFACE + "".join(licences))


if __name__ == "__main__":
    main(*sys.argv[1:])
