"""Asks a real language server in a sandbox for completions and diagnostics, and then asks its copy in a fork."""

import json
from collections.abc import Callable
from typing import Any

from ramet import Process, Sandbox

URI = "file:///home/user/main.py"
Message = dict[str, Any]


class LanguageServer:
    """Speaks the Language Server Protocol over a background process's standard streams."""

    def __init__(self, process: Process, offset: int = 0, count: int = 0) -> None:
        self.process, self.offset, self.count = process, offset, count

    def within(self, fork: Sandbox) -> "LanguageServer":
        """A fork has the process under the same id, with its output so far."""
        return LanguageServer(fork.process(self.process.id), self.offset, self.count)

    def send(self, method: str, params: Message, **more: int) -> None:
        body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **more}).encode()
        self.process.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))

    def read(self, wanted: Callable[[Message], bool]) -> Message:
        unread = b""
        for chunk in self.process.output(stdout_offset=self.offset):
            unread += chunk.data if chunk.stream == "stdout" else b""
            while b"\r\n\r\n" in unread:
                head, _, rest = unread.partition(b"\r\n\r\n")
                length = int(head.split(b"Content-Length:")[1].split()[0])
                if len(rest) < length:
                    break
                message: Message = json.loads(rest[:length])
                unread, self.offset = rest[length:], self.offset + len(head) + 4 + length
                if wanted(message):
                    return message
        raise RuntimeError("the language server has ended")

    def ask(self, method: str, params: Message) -> Any:
        self.count += 1
        self.send(method, params, id=self.count)
        return self.read(lambda message: message.get("id") == self.count)["result"]

    def check(self, text: str) -> None:
        """Prints what is wrong with a text, and what could follow its first line."""
        self.send("textDocument/didOpen", {"textDocument": {"uri": URI, "languageId": "python", "version": self.count, "text": text}})
        published = self.read(lambda message: message.get("method") == "textDocument/publishDiagnostics")
        position = {"line": 0, "character": text.index("\n")}
        completions = self.ask("textDocument/completion", {"textDocument": {"uri": URI}, "position": position})
        print([each["message"] for each in published["params"]["diagnostics"]], [each["insertText"] for each in completions["items"]])


with Sandbox.create() as sandbox:
    sandbox.run("pip install --quiet python-lsp-server pyflakes", check=True)
    server = LanguageServer(sandbox.start("python3 -m pylsp", stdin_open=True))
    server.ask("initialize", {"processId": None, "rootUri": "file:///home/user", "capabilities": {}})
    server.send("initialized", {})
    server.check("import json; json.dum\nprint(before)\n")
    with sandbox.fork() as child:  # It need not start again, or index anything.
        server.within(child).check("import math; math.sq\nprint(in_the_fork)\n")
    server.check("import os; os.getcw\nprint(after)\n")
