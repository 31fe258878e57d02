"""OAuth sign-in to a real broker, which accepts unsigned tokens and ends each session when its token does."""

import asyncio
import json
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode

import pytest

from stream_app.kafka.cluster import Cluster, ConnectionFailed
from stream_app.kafka.local_broker import HOST
from tests import shop
from tests.kafka.live_app import verified
from tests.kafka.schema_registry import served, signed_in
from tests.kafka.test_security import LOGIN, PASSWORD, keys, model
from tests.kafka.workers import Workers, produce, read_topic

__all__ = ["keys", "model"]

LIFE_S = 6


@pytest.fixture(scope="module")
def secured(start_broker, keys):
    login = LOGIN.format("oauthbearer.OAuthBearerLoginModule", 'unsecuredLoginStringClaim_sub="broker"')
    settings = {"ssl.keystore.type": "PEM", "ssl.keystore.location": keys / "broker.pem"}
    settings |= {"listener.name.sasl.sasl.enabled.mechanisms": "OAUTHBEARER"}
    settings |= {
        "listener.name.sasl.oauthbearer.sasl.jaas.config": login,
        "connections.max.reauth.ms": 600_000,
    }
    return start_broker(listeners={"SASL": "SASL_SSL"}, settings=settings)


def token(life_s):
    parts = {"alg": "none"}, {"sub": "ann", "iat": time.time() - 100, "exp": time.time() + life_s}
    return "".join(urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)


@pytest.fixture
def issuer(keys):
    def answer(request):
        if not signed_in(request, "ann", PASSWORD):
            return 401, b'{"error": "invalid_client"}'
        forms.append(request.form)
        return 200, json.dumps({"access_token": token(LIFE_S), "expires_in": LIFE_S}).encode()

    forms = []
    with served(answer, keys / "broker.pem") as port:
        yield f"https://{HOST}:{port}/token", forms


def test_a_worker_goes_on_through_the_expiry_of_its_tokens(secured, issuer, keys, model, topics, tmp_path):
    url, forms = issuer
    options = ["--tls-ca", keys / "broker.crt", "--sasl-mechanism", "OAUTHBEARER", "--oauth-url", url]
    options += [
        "--sasl-username",
        "ann",
        "--sasl-password-file",
        keys / "password",
        "--oauth-scope",
        "pay ments",
    ]
    with Workers(f"{HOST}:{secured.ports['SASL']}", topics.app, tmp_path) as workers:
        worker, end, sent = workers.start(model, *options).wait_ready(), time.monotonic() + 2.5 * LIFE_S, 0
        while time.monotonic() < end:
            produce(secured.address, topics["transactions"], [shop.payment(sent := sent + 1)])
            read_topic(secured.address, topics["scores"], sent, timeout=20)
        assert worker.alive and PASSWORD not in worker.log
    assert len(forms) > 2 and set(forms) == {"grant_type=client_credentials&scope=pay+ments"}
    report = verified(secured.address, topics.app, model)
    assert report.passed and report.scores == sent


def test_a_token_file_is_read_anew_and_each_refusal_is_named(secured, issuer, keys, tmp_path):
    def cluster(**options):
        return Cluster(
            f"{HOST}:{secured.ports['SASL']}",
            tls_ca=keys / "broker.crt",
            sasl_mechanism="OAUTHBEARER",
            **options,
        )

    from_file = cluster(oauth_token_file=tmp_path / "token")
    with pytest.raises(ConnectionFailed, match="cannot read a token"):
        asyncio.run(from_file.check())
    (tmp_path / "token").write_text(token(-50))
    with pytest.raises(ConnectionFailed, match="our token"):
        asyncio.run(from_file.check())
    (tmp_path / "token").write_text(token(60) + "\n")
    asyncio.run(from_file.check())
    with pytest.raises(ConnectionFailed, match="status 401, 'invalid_client'"):
        asyncio.run(cluster(oauth_url=issuer[0], sasl_username="ann", sasl_password="wrong").check())


def test_a_token_for_amazon_msk_is_signed_with_the_environments_credentials(monkeypatch):
    """Signing needs no network. No MSK cluster is at hand to accept the token."""
    for name, value in (
        ("ACCESS_KEY_ID", "AKIDEXAMPLE"),
        ("SECRET_ACCESS_KEY", "made-up"),
        ("EC2_METADATA_DISABLED", "true"),
    ):
        monkeypatch.setenv(f"AWS_{name}", value)
    options = Cluster(f"{HOST}:1", sasl_mechanism="AWS_MSK_IAM", aws_region="eu-west-1").security_options()
    signed = urlsafe_b64decode(asyncio.run(options["sasl_oauth_token_provider"].token()) + "==").decode()
    assert (options["security_protocol"], options["sasl_mechanism"]) == ("SASL_SSL", "OAUTHBEARER")
    assert "AKIDEXAMPLE" in signed and "eu-west-1%2Fkafka-cluster" in signed
