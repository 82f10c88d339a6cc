"""A wire to a test's own PostgreSQL that can be cut, at once or at a statement."""

import socket
import threading
import time
from contextlib import contextmanager, suppress

SOCKET = ".s.PGSQL.5432"


class Relay:
    def __init__(self, server):
        self._server = server
        self._sockets = []
        self.folder = None
        self.is_down = False
        # What to lose of the next statement that holds `at`: its "request", or its "answer".
        self.lose = None
        self.at = b"INSERT INTO commits"
        self.stays_down = False
        # Of each connection, in each direction. None is as fast as it goes.
        self.bytes_per_second = None
        self.bytes_passed = 0

    def url(self, direct):
        return self._server.url(direct.rpartition("/")[2], folder=self.folder)

    def cut(self):
        self.is_down = True
        _hang_up(*self._sockets)

    def _accept(self, listener):
        with suppress(OSError):
            while True:
                near, far = listener.accept()[0], socket.socket(socket.AF_UNIX)
                self._sockets += [near, far]
                if self.is_down:
                    _hang_up(near)
                    continue
                far.connect(str(self._server.folder / SOCKET))
                for source, sink in ((near, far), (far, near)):
                    threading.Thread(target=self._pass_on, args=(source, sink), daemon=True).start()

    def _pass_on(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                if self.lose and self.at in data:
                    lost, self.lose, self.is_down = self.lose, None, self.stays_down
                    _hang_up(source)
                    if lost == "answer":
                        sink.sendall(data)
                    break
                self.bytes_passed += len(data)
                if self.bytes_per_second:
                    time.sleep(len(data) / self.bytes_per_second)
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)


@contextmanager
def relaying(server):
    relay = Relay(server)
    relay.folder = server.folder / "relay"
    relay.folder.mkdir(exist_ok=True)
    (path := relay.folder / SOCKET).unlink(missing_ok=True)
    with socket.create_server(str(path), family=socket.AF_UNIX) as listener:
        (accepting := threading.Thread(target=relay._accept, args=(listener,))).start()
        try:
            yield relay
        finally:
            _hang_up(listener)
            accepting.join()
            relay.cut()
            for end in relay._sockets:
                end.close()


def _hang_up(*sockets):
    for end in sockets:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
