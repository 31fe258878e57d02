"""What a record's names and values mean. Files, frames, dicts and messages are all read by these rules."""
