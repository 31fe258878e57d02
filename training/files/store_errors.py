"""Why an object store failed, in our own words: its answers can quote keys, tokens and signatures."""

import re

_CREDENTIALS = "the store refuses the credentials"
_REASONS = {
    "NoSuchBucket": "the bucket does not exist",
    "ContainerNotFound": "the container does not exist",
    "NoSuchKey": "the object does not exist",
    "InvalidAccessKeyId": _CREDENTIALS,
    "SignatureDoesNotMatch": _CREDENTIALS,
    "InvalidToken": _CREDENTIALS,
    "ExpiredToken": "the credentials have expired",
    "401": _CREDENTIALS,
    "403": "the credentials are wrong, or do not allow this",
}


def cause_of(error: BaseException) -> str:
    text = str(error)
    address = re.search(r"\bhttps?://(?:[^/\s]*@)?([^/\s?]+)(\S*)", text)
    if address and re.match("/(latest/api/token|computeMetadata/|metadata/identity/)", address[2]):
        return "there are no credentials in the environment, and this machine's role gave none"
    if status := re.search(r"status code: (\d{3})[\w ]*", text):
        code = re.search(r"<Code>(\w+)</Code>", text)
        answer = code[1] if code else status[0].removeprefix("status code: ")
        return (
            f"{_REASONS.get(answer) or _REASONS.get(status[1], 'the store answers with an error')} ({answer})"
        )
    if "incorrectly configured region" in text:
        return "the bucket is in another region; set AWS_REGION"
    if "HTTP error" in text:
        store = f"the store at {address[1]}" if address else "the store"
        if re.search("kind: Timeout|timed out", text):
            return f"{store} does not answer in time"
        if "certificate" in text.lower():
            return f"{store} has a certificate that is not trusted"
        return f"{store} cannot be reached, or the connection was lost"
    return re.sub(r"\bhttps?://\S+|<[?!\w].*", "...", text.partition("\n")[0])
