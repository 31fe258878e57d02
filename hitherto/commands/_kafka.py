"""Options shared by the commands that talk to Kafka."""

import functools
import inspect
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from stream_app.errors import InputError
from stream_app.kafka.cluster import MECHANISMS, Cluster
from stream_app.kafka.topics import Topics

_REGISTRY = "Schema registry"


def option(name: str, text: str, panel: str = "Kafka", **details: Any) -> Any:
    """An option that can also be given as a HITHERTO_* variable."""
    variable = "HITHERTO_" + name.upper().replace("-", "_")
    return typer.Option(f"--{name}", help=text, envvar=variable, rich_help_panel=panel, **details)


def read_secret(variable: str, file: Path | None) -> str | None:
    """A secret from a file or the environment; never from an argument, which other users can see."""
    if file is None:
        return os.environ.get(variable) or None
    try:
        return file.read_text().rstrip("\r\n")
    except OSError, UnicodeDecodeError:
        raise InputError(f"cannot read a secret from {file}: it must be a readable text file") from None


def _cluster(
    broker: Annotated[str | None, option("broker", "HOST:PORT, or several with commas.", metavar="ADDR")],
    tls: Annotated[bool, option("tls", "Use TLS. The other TLS options and SASL imply it.")] = False,
    tls_ca: Annotated[
        Path | None, option("tls-ca", "Trust these PEM certificates, not the system's.")
    ] = None,
    tls_cert: Annotated[Path | None, option("tls-cert", "Our PEM certificate, for mutual TLS.")] = None,
    tls_key: Annotated[Path | None, option("tls-key", "Its private key, if in a separate file.")] = None,
    tls_key_password_file: Annotated[
        Path | None, option("tls-key-password-file", "Or set HITHERTO_TLS_KEY_PASSWORD.")
    ] = None,
    sasl_mechanism: Annotated[str | None, option("sasl-mechanism", ", ".join(MECHANISMS) + ".")] = None,
    sasl_username: Annotated[str | None, option("sasl-username", "The SASL user.")] = None,
    sasl_password_file: Annotated[
        Path | None, option("sasl-password-file", "Or set HITHERTO_SASL_PASSWORD.")
    ] = None,
    sasl_plaintext: Annotated[bool, option("sasl-plaintext", "Use SASL without TLS.")] = False,
    oauth_url: Annotated[
        str | None, option("oauth-url", "The issuer's token endpoint; the SASL user is the client's id.")
    ] = None,
    oauth_scope: Annotated[str | None, option("oauth-scope", "The scope to ask for.")] = None,
    oauth_extensions: Annotated[
        str | None, option("oauth-extensions", "For the broker, as in logicalCluster=lkc-1,identityPoolId=p.")
    ] = None,
    oauth_token_file: Annotated[
        Path | None, option("oauth-token-file", "Or a token that another program keeps fresh.")
    ] = None,
    aws_region: Annotated[str | None, option("aws-region", "For AWS_MSK_IAM.")] = None,
    schema_registry: Annotated[
        str | None,
        option("schema-registry", "Read Avro, Protobuf and JSON Schema.", _REGISTRY, metavar="URL"),
    ] = None,
    registry_username: Annotated[
        str | None, option("schema-registry-username", "Its user.", _REGISTRY)
    ] = None,
    registry_password_file: Annotated[
        Path | None,
        option("schema-registry-password-file", "Or set HITHERTO_SCHEMA_REGISTRY_PASSWORD.", _REGISTRY),
    ] = None,
    registry_ca: Annotated[
        Path | None, option("schema-registry-ca", "Trust these PEM certificates for it.", _REGISTRY)
    ] = None,
) -> Cluster | None:
    if broker is None:
        return None
    return Cluster(
        broker=broker,
        tls=tls,
        tls_ca=tls_ca,
        tls_cert=tls_cert,
        tls_key=tls_key,
        tls_key_password=read_secret("HITHERTO_TLS_KEY_PASSWORD", tls_key_password_file),
        sasl_mechanism=sasl_mechanism and sasl_mechanism.upper(),
        sasl_username=sasl_username,
        sasl_password=read_secret("HITHERTO_SASL_PASSWORD", sasl_password_file),
        sasl_plaintext=sasl_plaintext,
        oauth_url=oauth_url,
        oauth_scope=oauth_scope,
        oauth_extensions=oauth_extensions,
        oauth_token_file=oauth_token_file,
        aws_region=aws_region,
        schema_registry=schema_registry,
        schema_registry_username=registry_username,
        schema_registry_password=read_secret("HITHERTO_SCHEMA_REGISTRY_PASSWORD", registry_password_file),
        schema_registry_ca=registry_ca,
    )


def _topics(
    app: Annotated[str, option("app", "Names the app and prefixes its topics.", metavar="NAME")],
    topic: Annotated[
        list[str] | None, option("topic", "Rename a topic, as in scores=risk.out.", metavar="ROLE=TOPIC")
    ] = None,
) -> Topics:
    renamed = {}
    for pair in topic or []:
        role, equals, name = pair.partition("=")
        if not equals:
            raise InputError(f"--topic must be ROLE=TOPIC, as in scores=risk.out, not {pair!r}")
        renamed[role] = name
    return Topics(app, renamed)


BUILDERS: dict[str, Callable[..., Any]] = {"cluster": _cluster, "topics": _topics}


def kafka_command(command: Callable[..., None]) -> Callable[..., None]:
    """Turn a command's `cluster` and `topics` parameters into the options that describe them.

    `cluster: Cluster | None = None` makes `--broker` optional.
    """
    own = inspect.signature(command, eval_str=True).parameters
    groups = {name: inspect.signature(build).parameters for name, build in BUILDERS.items() if name in own}
    parameters = []
    for name, parameter in own.items():
        first, *rest = groups[name].values() if name in groups else [parameter]
        parameters += [first.replace(default=parameter.default), *rest]

    @functools.wraps(command)
    def run(**values: Any) -> None:
        # With no handler, aiokafka would print every retry. A failure that matters becomes one line.
        logging.getLogger("aiokafka").addHandler(logging.NullHandler())
        built = {name: BUILDERS[name](*map(values.pop, options)) for name, options in groups.items()}
        command(**values, **built)

    keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    run.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
