"""A pipeline step that raises on one amount. Workers import it when they unpickle the model."""

CURSED_AMOUNT = 666_666


def refuse_the_cursed(frame):
    if (frame["amount"] == CURSED_AMOUNT).any():
        raise ValueError("a cursed amount")
    return frame
