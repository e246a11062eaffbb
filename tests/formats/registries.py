"""Stand-ins on loopback for three registries' APIs. Each keeps its `schemas` in a list that JSON can hold."""

import json
import re
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        status, reply = (self.server.outage, {}) if self.server.outage else self.server.answer(path, self.headers, body)
        content = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Connection", "close")  # or Java's client may try to use it again
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    outage = None

    def __init__(self, schemas=()):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.schemas, self.url = list(schemas), f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def find(self, **wanted):
        return next((own for own in self.schemas if all(str(own[n]) == str(v) for n, v in wanted.items())), None)


class Confluent(_Server):
    def add(self, subject, schema, **more):
        if not (found := self.find(subject=subject, schema=schema)):
            id, version = len(self.schemas) + 1, 1 + sum(own["subject"] == subject for own in self.schemas)
            found = {"id": id, "guid": str(uuid.UUID(int=id)), "subject": subject, "version": version, "schema": schema}
            self.schemas.append(found := found | more)
        return found

    def answer(self, path, headers, body):
        found = None
        if match := re.fullmatch(r"/schemas/(id|guid)s/([^/]+)", path):
            found = self.find(**{match[1]: match[2]})
        elif match := re.fullmatch(r"/subjects/(.+)/versions/(\d+)", path):
            found = self.find(subject=match[1], version=match[2])
        elif body and (match := re.fullmatch(r"/subjects/(.+?)(/versions)?", path)):
            found = self.add(match[1], **json.loads(body))
        return (200, found) if found else (404, {"error_code": 40403, "message": "Schema not found"})


class Apicurio(_Server):
    """As in the real one, each version has a global id and each distinct text a content id, both counted from 1."""

    def add(self, artifact, content, references=(), group="default"):
        if not (found := self.find(artifactId=artifact, content=content)):
            contents = list(dict.fromkeys([*(own["content"] for own in self.schemas), content]))
            version = 1 + sum(own["artifactId"] == artifact for own in self.schemas)
            found = {"groupId": group, "artifactId": artifact, "version": str(version), "content": content}
            found |= {"globalId": len(self.schemas) + 1, "contentId": contents.index(content) + 1}
            self.schemas.append(found := found | {"references": list(references)})
        return found

    def answer(self, path, headers, body):
        if match := re.fullmatch(r"/apis/ccompat/v7/schemas/ids/(\d+)", path):
            found = self.find(contentId=match[1])
            return (200, {"schema": found["content"]}) if found else (404, {"error_code": 40403})
        if not (match := re.fullmatch(r"/apis/registry/v([23])(/.*?)/?(/references)?/?", path)):
            return 404, {"name": "NotFoundException"}
        api, path, part = match[1], match[2], "references" if match[3] else "content"
        if body:
            return self._register(path.split("/")[2], headers, body.decode())
        ending = "/content" if (api, part) == ("3", "content") else ""
        if match := re.fullmatch(r"/ids/(globalId|contentId)s/(\d+)", path):
            found = self.find(**{match[1]: match[2]})
        elif match := re.fullmatch(rf"/groups/([^/]+)/artifacts/(.+)/versions/([^/]+){ending}", path):
            found = self.find(groupId=match[1], artifactId=match[2], version=match[3])
        else:
            return 404, {"name": "NotFoundException"}
        return (200, found[part]) if found else (404, {"name": "ArtifactNotFoundException"})

    def _register(self, group, headers, body):
        """As in 2.x."""
        given = json.loads(body) if "extended" in headers["Content-Type"] else {"content": body}
        found = self.add(headers["X-Registry-ArtifactId"], given["content"], given.get("references") or (), group)
        ids = {name: found[name] for name in ("groupId", "version", "globalId", "contentId")}
        return 200, ids | {"id": found["artifactId"]}


class Glue(_Server):
    def add(self, definition, format="AVRO"):
        if not (found := self.find(SchemaDefinition=definition)):
            found = {"SchemaVersionId": str(uuid.UUID(int=len(self.schemas) + 1)), "SchemaDefinition": definition}
            self.schemas.append(found := found | {"DataFormat": format, "Status": "AVAILABLE"})
        return found

    def answer(self, path, headers, body):
        request = json.loads(body)
        if "SchemaDefinition" in request:
            return 200, self.add(request["SchemaDefinition"])
        found = self.find(SchemaVersionId=request["SchemaVersionId"])
        return (200, found) if found else (400, {"__type": "EntityNotFoundException"})
