"""The real commands, without the seconds that each takes to import fairseq.

`serve SOCKET` imports it once, and forks for each request, until its standard input closes.
`call SOCKET TOOL ARGUMENTS` hands over its output, environment and folder, and ends as the fork
does. The server never imports our package, so each fork loads its own --user-dir.
"""

import importlib
import json
import os
import select
import signal
import socket
import sys
from pathlib import Path

TOOLS = ("preprocess", "train", "generate")


def serve(address):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(address)
        server.listen()
        print("listening", flush=True)
        for name in (*(f"fairseq_cli.{tool}" for tool in TOOLS), "torch._dynamo", "sacrebleu"):
            importlib.import_module(name)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        while sys.stdin not in select.select([server, sys.stdin], [], [])[0]:
            with server.accept()[0] as connection:
                if os.fork() == 0:
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    connection.sendall(bytes([run(connection)]))
                    os._exit(0)


def run(connection):
    _, (output,), *_ = socket.recv_fds(connection, 1, 1)
    (tool, *arguments), environment, folder = json.loads(connection.makefile().readline())
    for descriptor in (1, 2):
        os.dup2(output, descriptor)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    try:
        if tool in TOOLS:
            sys.argv = [f"fairseq-{tool}", *arguments]
            sys.modules[f"fairseq_cli.{tool}"].cli_main()
            return 0
        return importlib.import_module("fairseq_ot.cli.main").main([tool, *arguments])
    except SystemExit as stop:
        print(stop.code, file=sys.stderr)
    except Exception:
        sys.excepthook(*sys.exc_info())
    return 1


def call(address, *words):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        socket.send_fds(connection, [b"."], [1])
        connection.sendall(json.dumps([words, dict(os.environ), str(Path.cwd())]).encode() + b"\n")
        sys.exit((connection.recv(1) or b"\1")[0])


if __name__ == "__main__":
    {"serve": serve, "call": call}[sys.argv[1]](*sys.argv[2:])
