"""The spec: one TOML file that declares the events, their features and the model."""

from stream_app.spec.loading import BUILTIN, load_spec, parse_spec
from stream_app.spec.sections import TEXT_KINDS, Duration, Events, Feature, Field, Reference, Time
from stream_app.spec.serving import require_servable
from stream_app.spec.spec import Spec
from stream_app.spec.streams import FRAUDS, REPORTED_AT, TRANSACTIONS, EventStream, Role
