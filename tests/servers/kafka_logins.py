"""A Kafka with a listener for each login, and the services that give out its credentials."""

import base64
import json
import threading
import time
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from . import packages
from .base import HOST, free_port
from .kafka import Kafka

CLIENT_ID, CLIENT_SECRET = "lakefeed", "oauth-s3cret"
TOKEN_SECONDS = 5
_OAUTH = "org.apache.kafka.common.security.oauthbearer"


class IdentityProvider(ThreadingHTTPServer):
    """OAuth's /token and /keys, and at / the AssumeRole of AWS's STS. A token's audience is the scope asked for."""

    def __init__(self):
        super().__init__((HOST, 0), _Handler)
        self.url = f"http://{HOST}:{self.server_port}"
        self.key = rsa.generate_private_key(65537, 2048)
        self.refuses, self.assumed_roles = False, []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        key = jwt.algorithms.RSAAlgorithm.to_jwk(self.server.key.public_key(), as_dict=True)
        self._answer(200, json.dumps({"keys": [key | {"kid": "1", "alg": "RS256"}]}))

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        login = base64.b64encode(f"{CLIENT_ID}:{CLIENT_SECRET}".encode()).decode()
        if form.get("Action") == "AssumeRole":
            self.server.assumed_roles.append(form)
            self._answer(
                200,
                "<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>role-key</AccessKeyId>"
                "<SecretAccessKey>role-secret</SecretAccessKey><SessionToken>a+session/token=</SessionToken>"
                f"<Expiration>{(datetime.now(UTC) + timedelta(hours=1)).isoformat()}</Expiration>"
                "</Credentials></AssumeRoleResult></AssumeRoleResponse>",
            )
        elif self.server.refuses or self.headers["Authorization"] != f"Basic {login}":
            self._answer(401, '{"error": "invalid_client"}')
        else:
            now = int(time.time())
            claims = {"sub": CLIENT_ID, "aud": form.get("scope"), "iss": "tests", "iat": now}
            token = jwt.encode(claims | {"exp": now + TOKEN_SECONDS}, self.server.key, "RS256", {"kid": "1"})
            self._answer(200, json.dumps({"access_token": token, "token_type": "Bearer"}))

    def _answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json" if body.startswith("{") else "text/xml")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


class KafkaWithLogins(Kafka):
    """`listeners` has the address of each. Those with SASL ask every connection to log in again after two seconds."""

    protocols = {"OAUTH": "SASL_SSL", "MSK": "SASL_SSL", "MTLS": "SSL"}

    def __init__(self, folder, provider):
        super().__init__(folder, secure=True)
        self._provider = provider
        self.listeners = {name: f"{HOST}:{free_port()}" for name in self.protocols}

    def java(self, heap, *jar_folders):
        java, *options, classpath = super().java(heap, *jar_folders)
        source = Path(__file__).with_name("MskValidator.java")
        packages.run(Path(java).resolve().with_name("javac"), "-cp", classpath, "-d", self.folder / "classes", source)
        allowed = f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={self._provider.url}/keys"
        return [java, allowed, *options, f"{classpath}:{self.folder / 'classes'}"]

    def _settings(self):
        settings = super()._settings()
        for name, address in self.listeners.items():
            settings["listeners"] += f",{name}://{address}"
            settings["advertised.listeners"] += f",{name}://{address}"
            settings["listener.security.protocol.map"] += f",{name}:{self.protocols[name]}"
        for name, handler in {"oauth": f"{_OAUTH}.OAuthBearerValidatorCallbackHandler", "msk": "MskValidator"}.items():
            settings |= {
                f"listener.name.{name}.sasl.enabled.mechanisms": "OAUTHBEARER",
                f"listener.name.{name}.oauthbearer.sasl.server.callback.handler.class": handler,
                f"listener.name.{name}.oauthbearer.sasl.jaas.config": f"{_OAUTH}.OAuthBearerLoginModule required;",
            }
        return settings | {
            "connections.max.reauth.ms": 2000,
            "sasl.oauthbearer.jwks.endpoint.url": f"{self._provider.url}/keys",
            "sasl.oauthbearer.expected.audience": "kafka",
            "sasl.oauthbearer.expected.issuer": "tests",
            "sasl.oauthbearer.clock.skew.seconds": 0,
            "listener.name.mtls.ssl.client.auth": "required",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.folder / "ca.pem",
        }
