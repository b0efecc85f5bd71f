"""Holds the server to what the document and the manual say, where Schemathesis's own checks cannot."""

import json
import pathlib
import re
from urllib.parse import parse_qsl, urlsplit

import jsonschema_rs
import schemathesis
from schemathesis.core.failures import AcceptedNegativeData

NDJSON = "application/x-ndjson"
MANUAL = (pathlib.Path(__file__).parent / "../../../docs/reference/errors.md").read_text()
ERRORS = re.findall(r"^\| `(\w+)` \| (\d+) \|", MANUAL, re.MULTILINE)
CODES = {int(status): [code for code, its_status in ERRORS if its_status == status] for _, status in ERRORS}
SERVER_FAULTS = [code for status, codes in CODES.items() if status >= 500 for code in codes]
# How the server words a misfit with a schema, as against a rule that no schema can state.
MISFIT = re.compile(r"^[\w.\[\]-]+: (expected |unexpected property|required .* is missing|invalid |unknown query|json: )")

line_validators = {}
valid_cases = set()


def name_of(case):
    return case.operation.definition.raw["operationId"]


def tighten(document):
    """Takes back the room that the document leaves for later servers, and notes the schemas of lines."""

    def close(schema):
        if "x-extensible-enum" in schema:
            schema["enum"] = schema["x-extensible-enum"]
        if "properties" in schema:
            schema.setdefault("additionalProperties", False)
        for part in filter(None, [*schema.get("properties", {}).values(), schema.get("items")]):
            close(part)

    for schema in document["components"]["schemas"].values():
        close(schema)
    for path in document["paths"].values():
        for operation in path.values():
            if stream := operation["responses"].get("200", {}).get("content", {}).get(NDJSON):
                line = {**stream["x-line-schema"], "components": document["components"]}
                line_validators[operation["operationId"]] = jsonschema_rs.Draft202012Validator(line, validate_formats=True)


def has_null(value):
    if isinstance(value, dict):
        return any(member is None or has_null(member) for member in value.values())
    return isinstance(value, list) and any(map(has_null, value))


@schemathesis.hook
def filter_failure(context, failure, case, response):
    """Drops what the document's introduction allows in words."""
    if response.status_code == 431:
        return False
    if not isinstance(failure, AcceptedNegativeData):
        return True
    sent = dict(parse_qsl(urlsplit(response.request.url).query, keep_blank_values=True))
    left_out = response.request.body == b"null" or has_null(case.body) or "" in sent.values()
    return not left_out and case.id not in valid_cases  # Schemathesis takes a hook's bytes for an invalid body.


@schemathesis.check
def what_fits_its_schema_is_understood(context, response, case):
    if response.status_code == 400 and case.id in valid_cases:
        assert not MISFIT.match(response.json()["message"]), "the server's schema is not the document's"


@schemathesis.check
def errors_are_in_the_manual(context, response, case):
    if response.status_code >= 400 and response.status_code != 431 and response.content:
        assert response.json()["code"] in CODES.get(response.status_code, []), "docs/reference/errors.md does not have this code with this status"


@schemathesis.check
def lines_fit_their_schema(context, response, case):
    if response.headers.get("content-type") != [NDJSON]:
        return
    for line in response.content.split(b"\n")[:-1]:
        event = json.loads(line)
        problems = [problem.message for problem in line_validators[name_of(case)].iter_errors(event)]
        assert not problems, f"{line[:500]}: {problems}"
        for value in event.values():
            assert not (isinstance(value, dict) and value.get("code") in SERVER_FAULTS), f"a stream's form of a 5xx: {line[:500]}"
