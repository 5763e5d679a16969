"""usage: python server.py BACKEND_PORT. Each path of this HTTP server waits for one thing."""

import os
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

accounts = threading.Lock()


def rename(name):
    with open("/proc/thread-self/comm", "w") as comm:
        comm.write(name)


def take_lock():
    with accounts:
        pass


def ask_backend():
    with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as backend:
        backend.sendall(b"?\n")
        backend.makefile().readline()


def write_journal():
    with open(f"journal-{threading.get_ident()}", "wb", buffering=0) as journal:
        for _ in range(100):
            journal.write(bytes(4096))
            os.fsync(journal.fileno())


def housekeeping():
    while True:
        with accounts:
            time.sleep(0.05)
        time.sleep(0.001)


def stuck():
    threading.Event().wait()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        {"/lock": take_lock, "/socket": ask_backend, "/disk": write_journal}[self.path]()
        self.send_response_only(204)
        self.end_headers()


class Server(HTTPServer):
    pool = ThreadPoolExecutor(2, initializer=rename, initargs=("request",))

    def process_request(self, request, client_address):
        self.pool.submit(super().process_request, request, client_address)


spare = ThreadPoolExecutor(8)
list(spare.map(time.sleep, [0.02] * 8))
for work in housekeeping, stuck:
    threading.Thread(target=work, daemon=True).start()
server = Server(("127.0.0.1", 0), Handler)
print("PORT", server.server_port, flush=True)
server.serve_forever()
