"""`terrace-opt` as a fork of one process that has loaded it, since loading takes most of its time.

`forked_opt.py SOCKET ARGUMENTS...` has the server run it on this process's folder and streams.
"""

import json
import os
import socket
import socketserver
import sys

STREAMS = [0, 1, 2]


class _Run(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        from terrace_tools import opt

        message, streams, _, _ = socket.recv_fds(self.request, 2**16, len(STREAMS))
        folder, *words = json.loads(message)
        os.chdir(folder)
        for theirs, ours in zip(streams, STREAMS, strict=True):
            os.dup2(theirs, ours)
        with open(0) as sys.stdin:
            status = opt.run(words)
        sys.stdout.flush()
        self.request.sendall(bytes([status]))


class _Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
    pass


def start_server(path: str) -> None:
    """It ends with this process."""
    import multiprocessing

    import terrace_tools.opt  # noqa: F401

    serve = _Server(path, _Run).serve_forever
    multiprocessing.get_context("fork").Process(target=serve, daemon=True).start()


def main(path: str, *words: str) -> int:
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(path)
        socket.send_fds(server, [json.dumps([os.getcwd(), *words]).encode()], STREAMS)
        return (server.recv(1) or b"\xff")[0]


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
