from tests.kafka.live_app import models

__all__ = ["models"]
