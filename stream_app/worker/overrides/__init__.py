"""Every use of Faust's internals. It is pinned, and each behaviour relied on has a test."""

import logging

FAUST_LOG = logging.getLogger("faust")  # a service would otherwise log under its subclass's module
