"""Programs outside Python that some tests need."""

import os
import shutil

import pytest


def unavailable(reason):
    """CI must run every test. Elsewhere, one that cannot run is skipped."""
    (pytest.fail if os.environ.get("CI", "").lower() in ("true", "1") else pytest.skip)(reason)


def program(*names):
    """The path of the first of these that is installed."""
    return next(filter(None, map(shutil.which, names)), None) or unavailable(f"{names[0]} is not on the PATH")
