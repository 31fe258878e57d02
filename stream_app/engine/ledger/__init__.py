"""Transactions by their id, and the follow-ups that are joined to them."""

from stream_app.engine.ledger.follow_ups import CAUSE, ROW, FollowUps, refusing
