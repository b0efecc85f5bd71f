"""Leads Schemathesis to real sandboxes, and ends the streams for it."""

import atexit
import json
import os
import random
import re

import accepted
import checks
import requests
import schemathesis
import world

ENDLESS = {"streamEvents", "watchFiles", "readOutput"}
# After these the sandbox may be too small, or about to end.
SPOILING = {"updateSandbox", "resizeSandbox", "setNetwork", "setMounts", "promote"}

tried, succeeded, created = set(), set(), set()

world.set_limits()
schemathesis.serializer.alias("application/x-tar", "application/octet-stream")


@atexit.register
def report():
    with open(os.environ["SUCCEEDED"], "w") as out:
        json.dump(sorted(succeeded), out)


@schemathesis.hook
def before_load_schema(context, document):
    checks.tighten(document)
    build = document["paths"]["/api/v1/templates/{name}/build"]["post"]["requestBody"]  # Random bytes would never be JSON.
    build["content"] = {"application/json": {"schema": build["content"]["application/octet-stream"]["schema"]["x-first-schema"]}}


def mix(good, generated, dice, most):
    """Gives an accepted value a few of a generated one's members, so that each gets past the checks of the others."""
    if not isinstance(good, dict):
        return good if most == 0 or dice.random() < 0.5 else generated
    members = list(generated.items()) if isinstance(generated, dict) else []
    return {**good, **dict(dice.sample(members, min(most, len(members))))}


def make_real(case, dice, valid, first):
    operation, path = checks.name_of(case), case.operation.path
    in_path = case.meta.components.get("path")
    linked = case.meta.phase.name.value == "stateful" and created.intersection(map(str, case.path_parameters.values()))
    if not linked and (in_path is None or in_path.mode.is_positive):
        case.path_parameters = {name: accepted.path_parameter(operation, path, name) for name in case.path_parameters}
    if not valid:
        return
    most = 0 if first else dice.choice([1, 1, 2, 3])
    case.query = mix(accepted.query(operation, path), case.query, dice, most)
    for alternative in case.operation.body:
        case.media_type, case.body = alternative.media_type, mix(accepted.body(operation), case.body, dice, most)
    if first or dice.random() < 0.8:  # The same few come up again and again, and conflict.
        case.headers.pop("Idempotency-Key", None)


@schemathesis.hook
def before_call(context, case, kwargs):
    operation = checks.name_of(case)
    kwargs["hooks"] = {"response": lambda response, **_: read_for_a_while(operation, response)}
    if case.meta is None or case.method.upper() != case.operation.method.upper():
        return
    valid = case.meta.generation.mode.is_positive
    first = valid and operation not in tried
    if valid:
        tried.add(operation)
        checks.valid_cases.add(case.id)
    generated = repr((operation, case.path_parameters, case.query, case.body))
    dice = random.Random(re.sub(r" at 0x\w+", "", generated))  # A missing body is an object, whose address is random.
    if first or dice.random() < 0.85:  # The rest go as they were generated.
        try:
            make_real(case, dice, valid, first)
        except world.Spoiled:
            world.forget()
            make_real(case, dice, valid, first)


def read_for_a_while(operation, response):
    """Hangs up on a tunnel, on a stream that has gone quiet, and on a large download."""
    kind = response.headers.get("Content-Type")
    if kind == "application/json" or response.raw.connection is None or response.status_code == 204:
        return
    content = bytearray()
    if kind == checks.NDJSON:
        response.raw.connection.sock.settimeout(0.05 if operation in ENDLESS else 5)
    if response.status_code != 101:
        try:
            for piece in response.iter_content(1 << 16):
                content += piece
                if len(content) > 4 << 20:
                    break
        except requests.ConnectionError:  # A time-out. A stream that breaks raises another.
            pass
    if response.raw.connection:
        response.raw.connection.close()
    response._content, response._content_consumed = bytes(content), True


@schemathesis.hook
def after_call(context, case, response):
    operation = checks.name_of(case)
    if response.status_code >= 300 or b'"type":"failure"' in response.content:
        return
    succeeded.add(operation)
    if response.status_code == 201:
        created.update(response.json().get(name) for name in ("id", "name"))
    if operation in ("setQuota", "setCeiling"):
        world.set_limits()
    elif operation in ("createSandbox", "forkSandbox"):
        world.make_room()
    elif operation in SPOILING:
        world.made.pop("sandbox", None)
