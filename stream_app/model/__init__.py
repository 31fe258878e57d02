"""A trained model: its folder, its compiled form, and what it was trained on.

Loading and scoring a fully compiled model never imports scikit-learn.
"""

from stream_app.model.folder import check_destination, read_manifest
from stream_app.model.frame import model_frame
from stream_app.model.model import Model, Thresholds, revise_model, save_model
