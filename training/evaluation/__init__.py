"""Splitting by time, scoring folds, choosing thresholds and measuring."""
