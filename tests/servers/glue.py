"""A proxy that holds Moto's Glue to the rules that AWS documents and Moto leaves out, and that can fail on request."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from .base import HOST

_BATCHES = {"PartitionInputList": 100, "Entries": 100, "PartitionsToDelete": 25}
_LISTS = {"GetTables": "TableList", "GetPartitions": "Partitions", "GetDatabases": "DatabaseList"}
_LONGEST_VIEW = 409_600


def refusal(code, message="refused"):
    return 400, {"__type": code, "Message": message}


class StrictGlue:
    """`requests` lists each operation with its request. `intercept` gets both first, and may return a status and an
    answer in Moto's place.
    """

    def __init__(self, client):
        self.requests, self.intercept, self.page_size = [], lambda *_: None, 3
        self._client, self._one_at_a_time = client, threading.Lock()

    def sent(self, operation):
        return [request for name, request in self.requests if name == operation]

    def answer(self, operation, request, authorization):
        def ask(operation, request):
            headers = {"X-Amz-Target": f"AWSGlue.{operation}", "Authorization": authorization}
            headers["Content-Type"] = "application/x-amz-json-1.1"
            answer = self._client.post("/", headers=headers, content=json.dumps(request))
            return answer.status_code, answer.json() if answer.content else {}

        self.requests.append((operation, request))
        if own := self.intercept(operation, request):
            return own
        table = request.get("TableInput", {})
        too_many = any(len(request.get(key, ())) > most for key, most in _BATCHES.items())
        if too_many or any(len(table.get(f"View{kind}Text", "")) > _LONGEST_VIEW for kind in ("Original", "Expanded")):
            return refusal("ValidationException")
        with self._one_at_a_time:
            if operation == "UpdateTable" and "VersionId" in request:
                _, now = ask("GetTable", {"DatabaseName": request["DatabaseName"], "Name": table["Name"]})
                if "Table" in now and now["Table"]["VersionId"] != request["VersionId"]:
                    return refusal("ConcurrentModificationException")
            status, answer = ask(operation, {key: value for key, value in request.items() if key != "NextToken"})
        if status == 200 and (key := _LISTS.get(operation)):
            while token := answer.pop("NextToken", None):  # Moto's own pages are longer
                _, more = ask(operation, request | {"NextToken": token})
                answer = more | {key: answer[key] + more[key]}
            start = int(request.get("NextToken", 0))
            end = start + self.page_size
            answer = {key: answer[key][start:end]} | ({"NextToken": str(end)} if end < len(answer[key]) else {})
        if "Table" in answer:  # UpdateTable takes none of these back
            answer["Table"] |= {"CreatedBy": "someone", "IsRegisteredWithLakeFormation": False}
        if operation == "BatchGetPartition":  # Trino counts on this list
            answer.setdefault("UnprocessedKeys", [])
        return status, answer


@contextmanager
def strict_glue(moto):
    """Gives a `StrictGlue` with its `url`."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            operation = self.headers["X-Amz-Target"].rpartition(".")[2]
            status, answer = glue.answer(operation, request, self.headers["Authorization"])
            body = json.dumps(answer).encode()
            self.send_response_only(status)
            self.send_header("Content-Type", "application/x-amz-json-1.1")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with httpx.Client(base_url=moto.url, trust_env=False) as client, ThreadingHTTPServer((HOST, 0), Handler) as server:
        glue = StrictGlue(client)
        glue.url = f"http://{HOST}:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield glue
        finally:
            server.shutdown()
