"""An OTLP backend on 127.0.0.1 that decodes with OpenTelemetry's own classes.

usage: receiver.py PORT PLAN [CERTIFICATE KEY [CLIENTS_AUTHORITY]]
       receiver.py FILE

PLAN has an answer for each request, with commas between them, and the last one goes on. A line of input
replaces it. Each request is printed as a line of JSON.
"""

import email.utils
import gzip
import json
import ssl
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.profiles.v1development import (
    profiles_service_pb2 as service,
)

plan: list[str] = []
lock = threading.Lock()


def decode(body: bytes) -> dict[str, Any]:
    request = service.ExportProfilesServiceRequest.FromString(body)
    size = request.ByteSize()
    request.DiscardUnknownFields()
    assert request.ByteSize() == size, "it has fields that this release lacks"
    return MessageToDict(request)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        headers = {name.lower(): value for name, value in self.headers.items()}
        seen = {"time": time.time(), "path": self.path, "headers": headers, "bytes": len(body)}
        request = decode(body)
        with lock:
            answer = plan.pop(0) if len(plan) > 1 else plan[0]
            print(json.dumps({"answer": answer, **seen, "request": request}), flush=True)
        self.give(answer, len(request["resourceProfiles"]))

    def give(self, answer: str, profiles: int) -> None:
        response = service.ExportProfilesServiceResponse()
        response.partial_success.SetInParent()
        headers = {"Content-Type": "application/x-protobuf"}
        status, _, detail = answer.partition(":")
        if status in ("hang", "close"):
            if status == "hang":
                self.rfile.read()
            self.close_connection = True
            return
        if detail in ("warn", "reject-one", "reject-all"):
            response.partial_success.rejected_profiles = {"warn": 0, "reject-one": 1}.get(detail, profiles)
            response.partial_success.error_message = "out of quota"
        elif detail == "date":
            headers["Retry-After"] = email.utils.formatdate(time.time() + 3, usegmt=True)
        elif status == "307":
            headers["Location"] = f"http://127.0.0.1:{detail}/v1development/profiles"
        elif detail.isdigit():
            headers["Retry-After"] = detail
        body = response.SerializeToString()
        if status != "200":
            headers["Content-Type"] = "text/plain"
            body = f"not for {self.headers['Authorization']} at {self.path}".encode()
        elif detail == "page":
            headers["Content-Type"], body = "text/html", b"<h1>Log in</h1>"
        self.send_response(int(status))
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any, **__: Any) -> None:
        pass


def serve(port: str, first_plan: str, *tls: str) -> None:
    plan[:] = first_plan.split(",")
    server = ThreadingHTTPServer(("127.0.0.1", int(port)), Handler)
    if tls:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(tls[0], tls[1])
        for authority in tls[2:]:
            context.verify_mode = ssl.CERT_REQUIRED
            context.load_verify_locations(authority)
        server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print("PORT", server.server_port, flush=True)
    for line in sys.stdin:
        with lock:
            plan[:] = line.strip().split(",")


if len(sys.argv) == 2:
    print(json.dumps(decode(Path(sys.argv[1]).read_bytes())))
else:
    serve(*sys.argv[1:])
