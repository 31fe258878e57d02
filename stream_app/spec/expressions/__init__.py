"""Row-wise SQL. Only what is listed in these modules exists, so nothing can read outside its row."""

from stream_app.spec.expressions.expression import Derivation, Expression
