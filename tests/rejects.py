import json
from base64 import b64decode


def original_payload(reject):
    """The record that a reject was written for."""
    message = json.loads(reject)
    if "payload_base64" in message:
        return b64decode(message["payload_base64"])
    return None if message["payload"] is None else message["payload"].encode()
