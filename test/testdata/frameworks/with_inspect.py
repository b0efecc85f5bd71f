"""Runs an Inspect evaluation, whose scripted model uses a tool in a sandbox."""

import os
import pathlib

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash


def answer(messages, *_):
    if messages[-1].role == "tool":
        output = ModelOutput.from_content("mockllm/model", messages[-1].text)
    else:
        output = ModelOutput.for_tool_call("mockllm/model", "bash", {"command": "cat given /built; whoami"})
    output.usage = ModelUsage()  # Counting tokens would fetch a vocabulary.
    return output


# The provider writes files to the home of root, and runs commands in the working directory.
pathlib.Path("Dockerfile").write_text(f"FROM {os.environ['IMAGE']}\nRUN echo built >/built\nWORKDIR /root\n")
samples = [Sample(input="Read them.", target=f"n{n}built\nroot", files={"given": f"n{n}"}) for n in range(3)]
task = inspect_ai.Task(dataset=samples, solver=[use_tools(bash()), generate()], scorer=includes(), sandbox=("e2b", "Dockerfile"))
(log,) = inspect_ai.eval(task, model=get_model("mockllm/model", custom_outputs=answer), display="none")
assert log.status == "success", log.error
assert [sample.scores["includes"].value for sample in log.samples] == ["C"] * 3, log.samples[0].messages
print("passed")
