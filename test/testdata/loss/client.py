"""The sandboxes "python" and "e2b" have lost work."""

import os
import sys

if sys.argv[1] == "e2b":
    from e2b import Sandbox, SandboxException

    try:
        Sandbox.connect(os.environ["E2B_ID"])
        raise AssertionError("the first connect has hidden the loss")
    except SandboxException as error:
        assert "has lost its latest work" in str(error) and "connect to it again" in str(error), error
    assert Sandbox.connect(os.environ["E2B_ID"]).commands.run("cat file").stdout == "saved\n"
else:
    from ramet import Sandbox, StateLostError

    sandbox = Sandbox.get("python")
    assert sandbox.info.state_lost and sandbox.info.saved_at > sandbox.info.created_at
    try:
        sandbox.run("cat file")
        raise AssertionError("the command has hidden the loss")
    except StateLostError as error:
        assert "resume it" in str(error), error
    sandbox.resume()
    assert sandbox.run("cat file").stdout == "saved\n"
print("passed")
